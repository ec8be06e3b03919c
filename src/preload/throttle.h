/* The throttle: how many more kernels the process may launch before it must wait for the pacer. */
#pragma once

#include <stdint.h>

#include "preload/features.h"

#define THROTTLE_OPEN (INT64_C(1) << 62)

extern _Atomic int64_t throttle_allowance;

void throttle_wait(void);

static inline void throttle_pass(void)
{
    if (features.paced && throttle_allowance-- <= 0)
        throttle_wait();
}

/* For the pacer. Returns how much of the earlier allowance was left. */
int64_t throttle_set(int64_t allowance);
bool throttle_has_callers(void);

/* When a launch last waited here; now, if one is still waiting. */
int64_t throttle_quiet_since(void);
