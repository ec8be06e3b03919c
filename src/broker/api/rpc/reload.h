/* Reading the config file again. */
#ifndef BROKER_API_RPC_RELOAD_H
#define BROKER_API_RPC_RELOAD_H

#include "broker/api/rpc/rpc.h"

extern const struct rpc reload_rpcs[];

void reload_close(struct api *api);

#endif
