/* Limits on this process's memory, such as Slurm and containers set. Going over one is fatal. */
#ifndef COMMON_CGROUP_H
#define COMMON_CGROUP_H

#include <stdint.h>

/* How much more it may take, if files' pages make way; UINT64_MAX if no limit is to be seen. /proc
 * and /sys are looked for below `root`, which is usually "". */
uint64_t cgroup_spare_memory(const char *root);

#endif
