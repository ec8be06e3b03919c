/* Whether the host has room for one more job that starts without a GPU. Pure, like sched.h.
 *
 * Such a job may well end up computing on the CPU, and even one that only waits has its memory. So
 * it starts only if a GPU is free for it, or if it fits in a budget of cores and memory. */
#ifndef SCHED_HOST_H
#define SCHED_HOST_H

#include <stdbool.h>
#include <stdint.h>

struct host_budget {
    unsigned cores;
    uint64_t memory; /* for the jobs that have no GPU, together */
};

/* The jobs that have started and have no GPU. */
struct host_load {
    unsigned gpus_in_use;
    unsigned starting;     /* jobs that are about to ask for a GPU */
    unsigned threads;      /* of those that are, or will be, computing on the CPU */
    uint64_t memory;       /* that they have, or are expected to take */
    uint64_t memory_spare; /* on the whole host, once they have taken it */
};

struct host_candidate {
    uint64_t memory;   /* that it is expected to take */
    unsigned gpu_room; /* how many requests like its own could be granted now */
};

enum host_verdict {
    HOST_FOR_GPU,
    HOST_FOR_CPU,
    HOST_NO_CORES,
    HOST_NO_MEMORY
};

enum host_verdict host_judge(const struct host_budget *budget, const struct host_load *load,
                             const struct host_candidate *candidate);

/* How many threads a job that starts now should use while it is on the CPU. */
unsigned host_threads(const struct host_budget *budget, const struct host_load *load);

#endif
