/* Which GPUs this process can see, in terms that mean the same to the broker. */
#pragma once

#include "common/gpu_set.h"

/* Returns a mask for session_request, which may be in `buffer`. This can initialise the driver,
 * which can fork, so hold no handle's lock. */
const char *visibility_mask(char buffer[GPU_LIST_SIZE]);
