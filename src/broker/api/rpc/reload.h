/* Reading the config file again. */
#pragma once

#include "broker/api/rpc/rpc.h"

extern const struct rpc reload_rpcs[];

void reload_close(struct api *api);
