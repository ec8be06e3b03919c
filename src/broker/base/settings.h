/* Whom a broker serves, and for how long. */
#ifndef BROKER_BASE_SETTINGS_H
#define BROKER_BASE_SETTINGS_H

#include <stdbool.h>

#include "broker/base/policy.h"
#include "common/process.h"

/* A pid of 0 is no such term. */
struct private_terms {
    bool private;             /* it serves its own user alone */
    bool of_batch_job;        /* no other broker comes to its port */
    struct process_id parent; /* it stops once this has ended, and its jobs have too */
    struct process_id leader; /* of its batch job: when this ends, so do its jobs */
};

struct broker_settings {
    unsigned port;
    const char *address;
    const char *token;     /* if set, also listen on TCP */
    const char *gpu_list;  /* as for agarun --on; NULL for every GPU */
    unsigned cpu_cores;    /* for jobs without a GPU; 0 for the default */
    uint64_t cpu_memory;   /* likewise */
    uint64_t swap_memory;  /* for parked jobs; 0 for the default */
    const char *state_dir; /* absolute */
    const char *metrics;   /* [HOST:]PORT, or NULL */
    struct policy policy;  /* at the start */
    struct policy_source source;
    struct private_terms private_terms;
    bool foreground;
};

#endif
