/* How much GPU a job asks for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/problem.h"
#include "common/quantity.h"

#define DEMAND_ONE_GPU QUANTITY_MILLION

/* If neither field is set, the client gets one GPU, or whatever its job already holds. */
struct demand {
    uint64_t gpus;   /* in millionths: a fraction of one GPU, or a whole number of them */
    uint64_t memory; /* bytes on one GPU */
};

static inline bool demand_is_stated(struct demand demand)
{
    return demand.gpus || demand.memory;
}

/* How many GPUs the demand is spread over. */
static inline unsigned demand_count(struct demand demand)
{
    return demand.gpus > DEMAND_ONE_GPU ? (unsigned)(demand.gpus / DEMAND_ONE_GPU) : 1;
}

/* The fraction of one GPU in millionths, or 0 if none was asked for. */
static inline uint64_t demand_fraction(struct demand demand)
{
    return demand.gpus < DEMAND_ONE_GPU ? demand.gpus : 0;
}

static inline bool demand_is_share(struct demand demand)
{
    return demand.memory || demand_fraction(demand);
}

/* A share's size in bytes. Rounded down, so that fractions that add up to 1 fit together. */
static inline uint64_t demand_memory(struct demand demand, uint64_t grantable)
{
    uint64_t part = grantable * demand_fraction(demand) / DEMAND_ONE_GPU;

    return demand.memory > part ? demand.memory : part;
}

/* Refuses what makes no sense on any machine. */
int demand_check(struct demand demand, struct problem *problem);

/* "2 GPUs", "0.25 of a GPU" or "10G of a GPU". */
struct quantity_text demand_describe(struct demand demand);
