/* cuda.h, with each version of a wrapped function under the name that the driver exports. */
#ifndef PRELOAD_WRAPPERS_H
#define PRELOAD_WRAPPERS_H

#include "gpu/driver.h"

#undef cuCtxCreate

/* cuda.h shows these to NVIDIA's own build alone; cudaTypedefs.h has their types. */
CUresult cuCtxCreate(CUcontext *pctx, unsigned flags, CUdevice dev);
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);
CUresult cuCtxCreate_v3(CUcontext *pctx, CUexecAffinityParam *paramsArray, int numParams,
                        unsigned flags, CUdevice dev);

#endif
