/* How long each process kept a GPU busy in the last few sample periods. */
#pragma once

#include "machine/machine.h"

struct activity {
    uint64_t until_us; /* the end of the last whole period, on the wall clock */
    unsigned count;
    struct activity_share {
        pid_t pid;
        unsigned percent; /* never 0 */
    } shares[GPU_ACTIVITY_PERIODS * GPU_ACTIVITY_PROCESSES];
};

/* Charges the calling process with `length` nanoseconds from `start`, as clock_now() counts. */
void activity_record(struct gpu *gpu, uint64_t start, uint64_t length);

/* Covers the periods that have ended after `since_us`, as far as they are remembered. */
void activity_read(struct gpu *gpu, uint64_t since_us, struct activity *activity);
