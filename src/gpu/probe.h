/* Running aga-probe, and asking it for surveys. Only probe_survey() blocks. */
#ifndef GPU_PROBE_H
#define GPU_PROBE_H

#include "gpu/survey.h"

/* Bringing up many GPUs without persistence mode has been seen to take over ten seconds. */
#define PROBE_START_MS 30000

struct probe {
    pid_t pid; /* 0 when it is not running */
    int fd;    /* readable once an answer is there */
};

int probe_start(struct probe *probe, struct problem *problem);

/* Kills it without waiting, since a process that is stuck in the driver may never end. */
void probe_stop(struct probe *probe);

/* These fail if the probe has died. */
int probe_ask(struct probe *probe, gpu_set with_processes);
int probe_read(struct probe *probe, struct survey *survey);

int probe_survey(struct probe *probe, gpu_set with_processes, struct survey *survey,
                 struct problem *problem);

#endif
