#include "gpu/probe.h"

#include <ctype.h>
#include <stdlib.h>

int probe_start(struct helper *probe, struct problem *problem)
{
    return helper_start(probe, "aga-probe", problem);
}

void probe_request(const struct helper *probe, const struct survey_request *request)
{
    helper_send(probe, request,
                request->renumber ? sizeof *request : offsetof(struct survey_request, roster));
}

void probe_ask(const struct helper *probe, gpu_set with_processes)
{
    probe_request(probe, &(struct survey_request){.gpus = with_processes});
}

int probe_read(const struct helper *probe, struct survey *survey, int timeout_ms,
               struct problem *problem)
{
    ssize_t size = helper_receive(probe, survey, sizeof *survey, timeout_ms);

    if (size < 0)
        return problem_set(problem,
                           "NVML did not answer within %d s; see whether nvidia-smi hangs too",
                           timeout_ms / 1000);
    if (size == 0 || (size_t)size != survey_size(survey))
        return problem_set(problem, "NVML crashed; see whether nvidia-smi works");
    return 0;
}

int probe_survey(const struct helper *probe, gpu_set with_processes, struct survey *survey,
                 struct problem *problem)
{
    probe_ask(probe, with_processes);
    return probe_read(probe, survey, PROBE_START_MS, problem);
}

uint64_t probe_memory_of(const char *gpu)
{
    static struct survey survey;
    struct helper probe;
    struct problem ignored;

    if (probe_start(&probe, &ignored) < 0 || probe_survey(&probe, 0, &survey, &ignored) < 0)
        survey.gpu_count = 0;
    helper_stop(&probe);

    long index = isdigit((unsigned char)*gpu) ? strtol(gpu, NULL, 10) : survey_index(&survey, gpu);
    return index >= 0 && index < survey.gpu_count ? survey.gpus[index].memory : 0;
}
