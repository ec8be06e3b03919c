/* The jobs to replay, from a CSV file of our own, of `gpu_assigner report` or of Alibaba's openb
 * trace. gpu_assigner(1) has the columns. */
#pragma once

#include <glib.h>

#include "sched/sched.h"

/* Times are in milliseconds. */
struct workload_job {
    unsigned line;
    struct sched_request request; /* without `eligible` */
    int64_t arrival;
    int64_t duration;  /* alone on its GPUs */
    uint64_t speed_up; /* in millionths; 0 if it cannot run on the CPU */
    uint64_t peak;     /* of memory */
};

struct workload {
    GArray *jobs;
    unsigned skipped;  /* rows of a trace or a report that used no GPU */
    char ignored[256]; /* headings that mean nothing here, which may be misspelt */
};

/* A pure function of the bytes. On success, `jobs` is not empty and is the caller's to free. */
int workload_parse(const char *bytes, size_t size, struct workload *workload,
                   struct problem *problem);

/* The number that stands for a user of this name, in any letter case. */
uint64_t workload_hash(const char *name);
