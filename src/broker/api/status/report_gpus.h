/* The GPUs' part of the answer to `status`. */
#pragma once

#include <jansson.h>

#include "broker/jobs/jobs.h"

json_t *report_gpus(const struct jobs *jobs);
json_t *report_gpu_notes(const struct jobs *jobs);
