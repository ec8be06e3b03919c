/* cuda.h, with each version of a wrapped function under the name that the driver exports. */
#ifndef PRELOAD_WRAPPERS_H
#define PRELOAD_WRAPPERS_H

#include <cuda.h>

#undef cuCtxCreate
#undef cuGetProcAddress

/* cuda.h shows these to NVIDIA's own build alone; cudaTypedefs.h has their types. */
CUresult cuGetProcAddress(const char *symbol, void **pfn, int cudaVersion, cuuint64_t flags);
CUresult cuCtxCreate(CUcontext *pctx, unsigned flags, CUdevice dev);
CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev);
CUresult cuCtxCreate_v3(CUcontext *pctx, CUexecAffinityParam *paramsArray, int numParams,
                        unsigned flags, CUdevice dev);

#endif
