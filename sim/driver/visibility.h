/* Which GPUs a process sees, and in what order. */
#pragma once

#include "driver/driver.h"

/*
 * Fills `gpus` with the NVML index of each ordinal, given the values (or NULL) of
 * CUDA_DEVICE_ORDER and CUDA_VISIBLE_DEVICES. The result is cuInit's.
 */
CUresult visibility_resolve(const struct machine *machine, const char *order, const char *visible,
                            unsigned gpus[MACHINE_MAX_GPUS], int *count);
