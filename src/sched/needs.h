/* What a request comes to under the settings: which GPUs it may have, and how much of them. */
#ifndef SCHED_NEEDS_H
#define SCHED_NEEDS_H

#include "sched/state.h"

struct sched_request needs_of(const struct sched *sched, const struct sched_request *request);

/* The same with what has been learnt. Sets the ticket's need, weight and `guessed`. */
void needs_assess(const struct sched *sched, struct ticket *ticket);

/* In millionths of a GPU, on the GPU where that is least. */
int64_t needs_weight(const struct sched *sched, const struct sched_request *need);

uint64_t needs_with_margin(const struct sched *sched, uint64_t peak);

/* The open GPUs that could hold it: none, while they are too few for it to run. */
gpu_set needs_usable(const struct sched *sched, const struct sched_request *need);

#endif
