/* The GPUs' part of the answer to `status`. */
#ifndef BROKER_API_STATUS_REPORT_GPUS_H
#define BROKER_API_STATUS_REPORT_GPUS_H

#include "broker/api/rpc/rpc.h"

json_t *report_gpus(const struct broker *broker);
json_t *report_gpu_notes(const struct broker *broker);

#endif
