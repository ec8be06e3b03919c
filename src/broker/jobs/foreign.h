/* What processes without a grant cost a GPU. docs/admin/foreign.md has the rules. */
#ifndef BROKER_JOBS_FOREIGN_H
#define BROKER_JOBS_FOREIGN_H

#include "broker/api/rpc/rpc.h"

/* Whether one of them keeps anything new from being granted on the GPU. */
bool foreign_blocks(const struct broker *broker, int index);

/* Adds their part to what the scheduler is told. */
void foreign_adjust(const struct broker *broker, int index, struct sched_gpu *gpu);

json_t *foreign_describe(const struct broker *broker, int index);

#endif
