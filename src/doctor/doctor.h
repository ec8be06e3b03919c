/* Checks, on a GPU of this machine, what AGA assumes of the driver. */
#pragma once

#include <jansson.h>

#include "common/problem.h"

/* Returns the report that gpu_assigner(1) describes, or NULL if every GPU is in use.
 *
 * `uuid` is the GPU that a broker has granted. Without one, doctor locks an idle GPU as a broker
 * would. If `why_none` is set, it checks only NVML. `progress` gets each check's entry. */
json_t *doctor_examine(const char *uuid, const char *why_none,
                       void (*progress)(const json_t *check), struct problem *problem);
