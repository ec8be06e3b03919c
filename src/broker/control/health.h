/* Taking a GPU out of service when NVML says that it has failed. */
#ifndef BROKER_CONTROL_HEALTH_H
#define BROKER_CONTROL_HEALTH_H

#include "broker/state.h"

/* Returns the GPUs that have newly failed. */
gpu_set health_review(struct broker *broker, const struct survey *survey, gpu_set gpus);

#endif
