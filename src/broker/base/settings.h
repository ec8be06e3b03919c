/* What a broker is started with. */
#pragma once

#include <stdbool.h>

#include "broker/base/policy.h"
#include "common/process.h"

/* Whom a private broker serves, and for how long. A pid of 0 means that the term does not apply. */
struct private_terms {
    bool private;             /* serves only its own user */
    bool of_batch_job;        /* no other broker comes to its port */
    struct process_id parent; /* the broker stops once this process and all jobs have ended */
    struct process_id leader; /* of the batch job; when this process ends, so do all jobs */
};

struct broker_settings {
    unsigned port;
    const char *address;
    const char *token;     /* if set, also listen on TCP */
    const char *gpu_list;  /* as for agarun --on; NULL for every GPU */
    unsigned cpu_cores;    /* for jobs without a GPU; 0 for the default */
    uint64_t cpu_memory;   /* for the same jobs; 0 for the default */
    uint64_t swap_memory;  /* for suspended jobs; 0 for the default */
    const char *state_dir; /* absolute */
    const char *metrics;   /* [HOST:]PORT, or NULL */
    struct policy policy;  /* at the start */
    struct policy_source source;
    struct private_terms private_terms;
    bool foreground;
};
