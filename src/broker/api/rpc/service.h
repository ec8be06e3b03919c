/* Which GPUs are in service, and the orders that drain, reset and resume them. */
#ifndef BROKER_API_RPC_SERVICE_H
#define BROKER_API_RPC_SERVICE_H

#include "broker/api/rpc/rpc.h"

extern const struct rpc service_rpcs[];

#endif
