/* What the host has, and what a process tree uses of it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

struct usage {
    uint64_t cpu_ticks;
    uint64_t
        memory; /* resident; shared pages count for each process, which errs on the safe side */
};

struct usage usage_of_tree(pid_t root);

/* These respect this process's CPU affinity and memory cgroup. */
unsigned usage_host_cores(void);
uint64_t usage_host_memory(void);

uint64_t usage_available_memory(void);

/* Changes at each boot, after which pids and the monotonic clock mean nothing. May be empty. */
const char *usage_boot_id(void);
