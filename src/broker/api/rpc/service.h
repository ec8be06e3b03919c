/* Which GPUs are in service, and the orders that drain, reset and resume them. */
#ifndef BROKER_API_RPC_SERVICE_H
#define BROKER_API_RPC_SERVICE_H

#include "broker/api/rpc/rpc.h"

extern const struct rpc service_rpcs[];

int service_open(struct broker *broker, struct problem *problem);
void service_close(struct broker *broker);
void service_note_survey(struct broker *broker, const struct survey *survey, gpu_set gpus);

#endif
