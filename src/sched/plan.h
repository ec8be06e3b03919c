/* One pass over the queue, on a copy of the pool: who gets what now, and what is kept for whom.
 * Steps carry a plan out and forecasts only read it, so the two cannot disagree. */
#pragma once

#include "sched/state.h"

struct planned_grant {
    struct ticket *ticket;
    gpu_set gpus;
    struct demand demand;
    enum sched_reason reason;
};

struct reservation {
    const struct ticket *ticket;
    int64_t from; /* a job that ends by then may use the GPU meanwhile */
};

struct plan {
    const struct sched *sched;
    uint64_t number;
    struct pool pool;
    GArray *grants;
    gpu_set reserved;
    gpu_set gathering; /* the part of that for jobs of several GPUs */
    struct reservation reservations[GPU_MAX];
    GArray *heads;         /* for each shape, the rank of the first job that may still be served */
    int64_t ends[GPU_MAX]; /* when each GPU should be empty */
    bool knows_ends;
};

struct plan *plan_new(void);
void plan_free(struct plan *plan);

/* Whether any queued job has room. If none has, a plan would place nobody. */
bool plan_is_needed(const struct sched *sched);

/* Plans as if these holders had left. The result lasts until the next call. */
const struct plan *plan_make(const struct sched *sched, const uint64_t *victims, size_t count);
