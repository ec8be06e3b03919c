/* Which GPUs are in service. A GPU is taken out when NVML says that it has failed. */
#pragma once

#include "broker/gpus/service_file.h"
#include "broker/jobs/jobs.h"

struct health {
    struct jobs *jobs;
    struct service_file *file;
    int64_t checked_at[GPU_MAX]; /* when the latest survey of each GPU was asked for */
};

/* Restores the drains and failures that the last broker left in `folder`, and starts sampling. */
struct health *health_open(struct jobs *jobs, const char *folder, struct problem *problem);
void health_close(struct health *health);

void health_note_survey(struct health *health, const struct survey *survey, gpu_set gpus);
