/* What NVML says of a GPU's memory. It alone knows the size of a context, and of what the driver
 * allocates by itself. */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

struct reading {
    bool listed;   /* NVML knows this process by its pid, which in a container it may not */
    uint64_t own;  /* if so */
    uint64_t used; /* by all processes; 0 if that is not known */
};

/* Gives up on an NVML that hangs. One thread at a time may call this. */
struct reading meter_read(CUdevice device, const char *uuid);
