/* What Slurm has given this task, besides its list of GPUs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/problem.h"

/* Finds the task's shards as millionths of their GPU, or 0 if it has none. */
int slurm_share(uint64_t *share, struct problem *problem);

/* How many of the `visible` GPUs are this task's own, or 0 if that cannot be said. */
unsigned slurm_task_gpus(unsigned visible);

/* Whether srun started this very process; and whether it started this one or an ancestor. */
bool slurm_is_task(void);
bool slurm_is_in_step(void);

/* Whether Slurm hands out this node's GPUs. Asks its controller, and assumes so if that fails. */
bool slurm_has_gpus(void);
