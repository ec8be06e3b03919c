/* Each thread's last error, and the words for errors. */
#include <stdio.h>

#include "runtime/runtime.h"
#include "runtime/unsupported.h"

static _Thread_local cudaError_t last_error;

cudaError_t report(int result)
{
    if (result != cudaSuccess && result != cudaErrorNotReady)
        last_error = (cudaError_t)result;
    return (cudaError_t)result;
}

int report_unsupported(const char *function)
{
    fprintf(stderr, "aga-sim: %s is not simulated\n", function);
    return report(cudaErrorNotSupported);
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorName(cudaError_t error)
{
    switch (error) {
#define RESULT(name) \
    case name:       \
        return #name;
#include "runtime_results.inc"
    }
    return "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t error)
{
    const char *text;
    cudaError_t saved = last_error;
    bool described = driver_load() == cudaSuccess &&
                     driver.cuGetErrorString((CUresult)error, &text) == CUDA_SUCCESS;
    last_error = saved;
    return described ? text : cudaGetErrorName(error);
}
