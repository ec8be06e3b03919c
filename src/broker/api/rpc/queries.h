/* RPCs that read the store. */
#pragma once

#include "broker/api/rpc/rpc.h"

extern const struct rpc queries_rpcs[];

void queries_open(struct api *api);
void queries_close(struct api *api);
