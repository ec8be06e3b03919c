/* Runs sched/suspend.h after every change that could matter, and has swap.h carry it out. */
#pragma once

#include "broker/jobs/jobs.h"

struct suspend_control {
    struct jobs *jobs;
    struct event *timer;
    uint64_t budget; /* of host memory, for all suspended jobs */
};

/* A budget of 0 stands for the default. */
struct suspend_control *suspend_open(struct jobs *jobs, uint64_t budget);
void suspend_close(struct suspend_control *suspend);

void suspend_review_soon(struct suspend_control *suspend);
void suspend_note_usage(struct suspend_control *suspend, struct member *agent,
                        const struct wire_message *usage);
