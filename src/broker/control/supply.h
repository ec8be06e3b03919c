/* What the scheduler is told of each GPU. */
#pragma once

#include "broker/jobs/jobs.h"

void supply_update(struct jobs *jobs, gpu_set gpus);

/* The GPUs that jobs hold or are offered, an earlier broker's jobs included. */
gpu_set supply_busy(const struct jobs *jobs);
