/* What processes without a grant cost a GPU. docs/admin/foreign.md has the rules. */
#pragma once

#include <jansson.h>

#include "broker/jobs/jobs.h"

/* Whether such a process keeps anything new from being granted on the GPU. */
bool foreign_blocks(const struct jobs *jobs, int index);

/* Adds those processes to what the scheduler is told of the GPU. */
void foreign_adjust(const struct jobs *jobs, int index, struct sched_gpu *gpu);

json_t *foreign_describe(const struct jobs *jobs, int index);
