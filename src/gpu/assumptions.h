/* What the broker assumes about the driver. doctor checks these figures. */
#pragma once

#include <stdint.h>

/* An NVML that takes longer over a survey counts as hung. */
#define ASSUMED_SURVEY_MS 3000

/* The driver lets go of an ended process within this time. */
#define ASSUMED_RELEASE_MS 10000

/* The reserve: memory that a whole grant leaves for the contexts of jobs that have moved off. It
 * has room for one context on an 8 GiB card, and for eight on an 80 GiB card. */
static inline uint64_t assumed_reserve(uint64_t memory)
{
    return memory / 16;
}
