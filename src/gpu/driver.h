/* The CUDA driver. Names carry their versions, so each is the symbol that is looked up; all are
 * there from driver 470 on. */
#pragma once

#include <cuda.h>

#include "common/gpu_set.h"
#include "gpu/symbols.h"

/* The function's first version, which cuda.h declares only for NVIDIA's own builds. */
#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags);

#define DRIVER_FUNCTIONS(X)         \
    X(cuInit)                       \
    X(cuDriverGetVersion)           \
    X(cuGetProcAddress)             \
    X(cuGetErrorName)               \
    X(cuDeviceGetCount)             \
    X(cuDeviceGet)                  \
    X(cuDeviceGetAttribute)         \
    X(cuDeviceGetUuid_v2)           \
    X(cuDevicePrimaryCtxRetain)     \
    X(cuDevicePrimaryCtxRelease_v2) \
    X(cuCtxSetCurrent)              \
    X(cuMemAlloc_v2)                \
    X(cuMemFree_v2)                 \
    X(cuMemcpyHtoD_v2)              \
    X(cuMemcpyDtoH_v2)

struct driver {
    DRIVER_FUNCTIONS(SYMBOL_MEMBER)
};

/* The GPUs that CUDA shows this process, by ordinal. */
struct driver_devices {
    int count;
    char uuids[GPU_MAX][GPU_UUID_SIZE];
};

int driver_load(struct driver *driver, struct problem *problem);

/* Turns the result of the call named `what` into the project's error convention. */
int driver_check(const struct driver *driver, CUresult result, const char *what,
                 struct problem *problem);

/* The form that NVML and nvidia-smi use. */
void driver_format_uuid(const CUuuid *uuid, char text[GPU_UUID_SIZE]);

/* Initialises the driver, which fixes what the process can see. Makes no context. */
int driver_list(const struct driver *driver, struct driver_devices *devices,
                struct problem *problem);
