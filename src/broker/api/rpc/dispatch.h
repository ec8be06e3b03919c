/* Checks that a client may make an RPC, and passes it to the module that answers it. */
#ifndef BROKER_API_RPC_DISPATCH_H
#define BROKER_API_RPC_DISPATCH_H

#include "broker/api/api.h"

void rpc_dispatch(struct connection *connection, const struct wire_message *message);

#endif
