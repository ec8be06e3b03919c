/* The RPCs that drain, reset and resume GPUs. */
#pragma once

#include "broker/api/rpc/rpc.h"

extern const struct rpc service_rpcs[];
