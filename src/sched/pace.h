/* Sharing one GPU's time among the jobs that have fractions of it. Pure, like sched.h.
 *
 * The driver gives each process equal slices, and does not say who ran for how long. So jobs that
 * want the GPU together take turns, which are timed by the clock. The next turn goes to the job
 * that has had least time for its weight.
 *
 * Turns would waste the GPU on light jobs, which cannot keep it busy and take little from others.
 * So a turn holds back only the heavy jobs. Now and then a turn holds back all jobs, to measure
 * whether its owner is light or heavy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum pace_work {
    PACE_RESTING,
    PACE_WORKING,
    PACE_HELD, /* has kernels to launch, and none in flight */
};

enum pace_command {
    PACE_FREE,
    PACE_GO,
    PACE_MEASURE,
    PACE_HOLD
};

/* Starts as zeros. Times are microseconds. */
struct pace_runner {
    /* The caller's. */
    double weight;
    enum pace_work work;
    bool light;

    /* What the runner is to do. */
    enum pace_command command;
    int batch_ms; /* how much work it may have in flight */

    double used; /* time over weight */
    bool was_active;
    bool has_turn;
    bool is_charged; /* for the time since the last step */
    int64_t measure_at;
};

struct pace {
    int64_t stepped_at;
    bool switching; /* the next turn waits for held runners' work to end */
    bool measuring;
    int64_t due;
};

/* Call after any change, and at the time that it returns, which may be INT64_MAX. */
int64_t pace_step(struct pace *pace, struct pace_runner *const *runners, size_t count, int64_t now);
