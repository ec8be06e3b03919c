#include "gpu/survey.h"

#include <strings.h>

int survey_pci_index(const struct survey *survey, int index)
{
    int earlier = 0;

    for (int other = 0; other < survey->gpu_count; other++) {
        const struct survey_gpu *gpu = &survey->gpus[other];

        /* CUDA may skip such a GPU, or count it several times. */
        if (!survey_is_usable(gpu) || !*gpu->bus)
            return -1;
        earlier += strcasecmp(gpu->bus, survey->gpus[index].bus) < 0;
    }
    return earlier;
}

int survey_index(const struct survey *survey, const char *uuid)
{
    for (int index = 0; index < survey->gpu_count; index++) {
        if (strcasecmp(survey->gpus[index].uuid, uuid) == 0)
            return index;
    }
    return -1;
}

const struct survey_process *survey_find(const struct survey *survey, int gpu, pid_t pid)
{
    for (int i = 0; i < survey->process_count; i++) {
        if (survey->processes[i].gpu == gpu && survey->processes[i].pid == pid)
            return &survey->processes[i];
    }
    return NULL;
}
