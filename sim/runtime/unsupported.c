/*
 * Every function of cuda_runtime_api.h that no other file defines. The header stays out, since
 * these ignore their arguments.
 */
#include "runtime/unsupported.h"

#define FUNCTION(name)                    \
    int name(void);                       \
    __attribute__((weak)) int name(void)  \
    {                                     \
        return report_unsupported(#name); \
    }
#include "runtime_functions.inc"

/* From cuda_profiler_api.h, which is in another wheel. */
FUNCTION(cudaProfilerStart)
FUNCTION(cudaProfilerStop)
