/* Turns a program's step times into a mean for each second or so of steps, so that it can report
 * every step and the broker hears little. */
#pragma once

#include <stdbool.h>

struct steps {
    bool begun;
    bool on_gpu;
    unsigned count;
    double seconds;
};

/* Returns a mean that is due to be sent, or 0. The first step on each side is warm-up. */
static inline double steps_add(struct steps *steps, bool on_gpu, double seconds)
{
    if (!steps->begun || steps->on_gpu != on_gpu) {
        *steps = (struct steps){.begun = true, .on_gpu = on_gpu};
        return 0;
    }
    steps->count++;
    steps->seconds += seconds;
    if (steps->seconds < 1)
        return 0;

    double mean = steps->seconds / steps->count;

    steps->count = 0;
    steps->seconds = 0;
    return mean;
}
