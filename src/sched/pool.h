/* The scheduler's books: what is granted on each GPU, and where a demand fits. */
#ifndef SCHED_POOL_H
#define SCHED_POOL_H

#include "sched/sched.h"

/* What a job takes on one GPU, or what all its tenants take. */
struct portion {
    uint64_t memory;
    uint64_t fraction; /* millionths; counted apart, so that fractions never add up to over 1 */
    bool whole;
    uint64_t club;
};

struct pool_gpu {
    struct sched_gpu spec;
    struct portion used;
    unsigned tenants;
};

struct pool {
    struct pool_gpu gpus[GPU_MAX];
    gpu_set open;
};

void pool_update(struct pool *pool, int index, const struct sched_gpu *spec);

struct portion pool_portion(const struct pool *pool, int index,
                            const struct sched_request *request);

/* Which of the GPUs could ever hold the demand, and which can now. */
gpu_set pool_large_enough(const struct pool *pool, gpu_set among, struct demand demand);
gpu_set pool_with_room(const struct pool *pool, gpu_set among, const struct sched_request *request);

/* How many times the demand fits on a GPU now, up to a hundred. */
unsigned pool_room(const struct pool *pool, int index, const struct sched_request *request);

/* Returns the best GPUs for the request among those given, or none if it does not fit. */
gpu_set pool_choose(const struct pool *pool, gpu_set among, const struct sched_request *request);

void pool_take(struct pool *pool, int index, struct portion portion);
void pool_give_back(struct pool *pool, int index, struct portion portion);

#endif
