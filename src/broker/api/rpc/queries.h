/* RPCs that read the store. */
#ifndef BROKER_API_RPC_QUERIES_H
#define BROKER_API_RPC_QUERIES_H

#include "broker/api/rpc/rpc.h"

extern const struct rpc queries_rpcs[];

void queries_open(struct api *api);
void queries_close(struct api *api);

#endif
