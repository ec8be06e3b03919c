/* What the scheduler is told of each GPU. */
#ifndef BROKER_CONTROL_SUPPLY_H
#define BROKER_CONTROL_SUPPLY_H

#include "broker/state.h"

void supply_update(struct broker *broker, gpu_set gpus);

/* The GPUs that jobs hold or are offered, an earlier broker's jobs included. */
gpu_set supply_busy(const struct broker *broker);

#endif
