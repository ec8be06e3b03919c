#include "broker/gpus/activity.h"

#include <glib.h>

#define LONGEST_GAP_NS INT64_C(10000000000)

struct activity_sample activity_take_sample(struct gpu_activity *gpu, const struct survey *survey,
                                            int index, int64_t at)
{
    bool follows = gpu->sampled_at && at - gpu->sampled_at <= LONGEST_GAP_NS;
    struct activity_sample sample = {
        .at = at,
        .since = follows ? gpu->sampled_at : at,
        .utilisation = survey->gpus[index].utilisation,
        .granted = gpu->granted_at && at - gpu->granted_at <= ACTIVITY_LAG_NS,
    };

    for (int i = 0; i < survey->process_count; i++) {
        const struct survey_process *process = &survey->processes[i];

        sample.processes += process->gpu == index;
        sample.explained |= process->gpu == index && process->utilisation > 0;
    }
    gpu->sampled_at = at;
    if (!follows || (sample.utilisation != 0 && !sample.explained))
        gpu->stirred_at = at;
    return sample;
}

static enum sign sign_of(const struct activity_sample *sample, const struct survey_process *process)
{
    if (process->utilisation > 0)
        return SIGN_AT_WORK;
    if (sample->utilisation == 0)
        return SIGN_IDLE;
    /* Work that NVML attributes to no process may come from a job that has ended since. */
    if (process->utilisation == 0 && !process->mps_client)
        return sample->explained || sample->granted ? SIGN_IDLE : SIGN_UNCLEAR;
    if (sample->utilisation == SURVEY_UNKNOWN || sample->granted)
        return SIGN_UNCLEAR;
    return sample->processes == 1 ? SIGN_AT_WORK : SIGN_SUSPECT;
}

bool activity_note(struct activity *activity, const struct activity_sample *sample,
                   const struct survey_process *process)
{
    enum sign sign = sign_of(sample, process);

    activity->sign = sign;
    if (sign == SIGN_IDLE) {
        activity->idle_ms += MAX(sample->at - MAX(sample->since, activity->active_at), 0) / 1000000;
        return false;
    }
    activity->active_at = sample->at;
    if (sign != SIGN_UNCLEAR)
        activity->idle_ms = 0;
    if (sign == SIGN_AT_WORK)
        activity->ran_at = sample->at;
    return true;
}
