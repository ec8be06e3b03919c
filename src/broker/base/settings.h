/* Whom a broker serves, and for how long. */
#ifndef BROKER_BASE_SETTINGS_H
#define BROKER_BASE_SETTINGS_H

#include <stdbool.h>

#include "common/process.h"

/* A pid of 0 is no such term. */
struct private_terms {
    bool private;             /* it serves its own user alone */
    bool of_batch_job;        /* no other broker comes to its port */
    struct process_id parent; /* it stops once this has ended, and its jobs have too */
    struct process_id leader; /* of its batch job: when this ends, so do its jobs */
};

#endif
