/* The figures in which the broker relies on the driver, and which doctor checks. */
#ifndef GPU_ASSUMPTIONS_H
#define GPU_ASSUMPTIONS_H

#include <stdint.h>

/* An NVML that takes longer over a survey counts as hung. */
#define ASSUMED_SURVEY_MS 3000

/* The driver lets go of an ended process within this time. */
#define ASSUMED_RELEASE_MS 10000

/* What a whole grant leaves for the contexts of jobs that have moved off: room for one on an 8 GiB
 * card, and for eight on an 80 GiB one. */
static inline uint64_t assumed_reserve(uint64_t memory)
{
    return memory / 16;
}

#endif
