/* Fits a job into the allocation that a batch system has given it. */
#pragma once

#include "client/session.h"
#include "run/settings.h"

/* Restricts a new job to the allocation's shards and, through CUDA_VISIBLE_DEVICES, its GPUs. Fills
 * in what the options leave open, and fails if they ask for more. */
int allocation_fit(struct run_settings *settings, const struct session *session,
                   struct problem *problem);
