/* Surveys of the GPUs that arrive through the event loop, and survive a hung or crashed NVML. */
#pragma once

#include <event2/event.h>

#include "gpu/probe.h"

struct watch {
    /* Set these before opening. `survey` covers `gpus`, and was taken after `asked_at`
     * (nanoseconds). It is NULL when NVML gave no answer in time. */
    void (*surveyed)(const struct survey *survey, gpu_set gpus, int64_t asked_at, void *context);
    void *context;

    bool stalled; /* NVML is not answering */

    struct event_base *base;
    struct helper probe;
    struct event *answer;
    struct survey *survey;
    gpu_set asked;  /* of the request that is out */
    gpu_set wanted; /* for the next one */
    int64_t asked_at;

    struct event *sample_timer;
    gpu_set followed;
    bool sample_due;

    struct survey_request *request; /* lists the GPUs that the first probe found */
    bool retaking;
    unsigned releases;
    pid_t last_probe;
};

/* Waits for a first survey, which is left in watch->survey. */
int watch_open(struct watch *watch, struct event_base *base, struct problem *problem);
void watch_close(struct watch *watch);

/* From now on these GPUs are surveyed, with samples, every second. */
void watch_follow(struct watch *watch, gpu_set gpus);

/* Ends the probe, since a GPU that the probe has open cannot be reset. Surveys wait until each
 * watch_release() has been matched by a watch_retake(). */
void watch_release(struct watch *watch);
bool watch_has_let_go(const struct watch *watch);
void watch_retake(struct watch *watch);

/* Has these GPUs surveyed soon. Requests made during a survey are merged into the next. */
void watch_request(struct watch *watch, gpu_set gpus);
