/* A set of one machine's GPUs, as a bit for each index. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define GPU_MAX 64
#define GPU_UUID_SIZE 96
#define GPU_LIST_SIZE ((size_t)GPU_MAX * GPU_UUID_SIZE) /* every UUID, with commas between */

typedef uint64_t gpu_set;

static inline gpu_set gpu_set_of(int index)
{
    return (gpu_set)1 << index;
}

static inline bool gpu_set_has(gpu_set set, int index)
{
    return (set >> index) & 1;
}

static inline unsigned gpu_set_count(gpu_set set)
{
    return (unsigned)__builtin_popcountll(set);
}

/* Returns the lowest index above `after` (which may be -1), or -1. */
static inline int gpu_set_next(gpu_set set, int after)
{
    gpu_set rest = after + 1 < GPU_MAX ? set >> (after + 1) : 0;

    return rest ? after + 1 + __builtin_ctzll(rest) : -1;
}

#define GPU_SET_FOREACH(index, set) \
    for (int(index) = gpu_set_next(set, -1); (index) >= 0; (index) = gpu_set_next(set, index))
