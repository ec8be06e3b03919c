/* The RPCs that drain, reset and resume GPUs. */
#ifndef BROKER_API_RPC_SERVICE_H
#define BROKER_API_RPC_SERVICE_H

#include "broker/api/rpc/rpc.h"

extern const struct rpc service_rpcs[];

#endif
