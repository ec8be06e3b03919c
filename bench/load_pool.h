/* Thousands of clients in a few processes. Each is a session as agarun and the interposer have
 * them, is a job of its own, and ends as soon as it has what it has waited for. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#define POOL_PROCESSES_MAX 32

enum pool_kind {
    POOL_QUEUE,   /* launchers that wait for a GPU */
    POOL_LINE,    /* launchers that wait for room on the host */
    POOL_AGENTS,  /* of jobs that swap */
    POOL_BLOCKER, /* the first keeps the GPU, and the second all the cores */
};

struct pool {
    atomic_int answered; /* each counts once for each broker */
    atomic_int served;
    int process_count;
    pid_t processes[POOL_PROCESSES_MAX];
};

struct pool *pool_start(enum pool_kind kind, int size);
/* Waits until one of its counts has reached the goal. */
void pool_await(const struct pool *pool, const atomic_int *count, int goal);
void pool_end(struct pool *pool);
