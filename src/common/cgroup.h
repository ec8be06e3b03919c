/* What control groups say of a process. /proc and /sys are looked for below `root`, which is
 * usually "". */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* How much more memory this process may take under its cgroups' limits, as Slurm and containers set
 * them, or UINT64_MAX if there is no limit. Cached files count as free. Exceeding a limit is
 * fatal. */
uint64_t cgroup_spare_memory(const char *root);

/* Whether the process is in a group that Docker, Podman or nerdctl made for a container. */
bool cgroup_is_of_container(const char *root, pid_t pid);
