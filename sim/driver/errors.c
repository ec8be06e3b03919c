/* Names and descriptions of result codes. They work before cuInit. */
#include "driver/driver.h"

static const char *const names[] = {
#define RESULT(name) [name] = #name,
#include "driver_results.inc"
};

/* Programs search messages for some of these phrases. Other codes are described by their names. */
static const char *const descriptions[sizeof names / sizeof *names] = {
    [CUDA_SUCCESS] = "no error",
    [CUDA_ERROR_INVALID_VALUE] = "invalid argument",
    [CUDA_ERROR_OUT_OF_MEMORY] = "out of memory",
    [CUDA_ERROR_NOT_INITIALIZED] = "initialization error",
    [CUDA_ERROR_DEVICE_UNAVAILABLE] = "CUDA-capable device(s) is/are busy or unavailable",
    [CUDA_ERROR_NO_DEVICE] = "no CUDA-capable device is detected",
    [CUDA_ERROR_INVALID_DEVICE] = "invalid device ordinal",
    [CUDA_ERROR_INVALID_IMAGE] = "device kernel image is invalid",
    [CUDA_ERROR_INVALID_CONTEXT] = "invalid device context",
    [CUDA_ERROR_NO_BINARY_FOR_GPU] = "no kernel image is available for execution on the device",
    [CUDA_ERROR_INVALID_HANDLE] = "invalid resource handle",
    [CUDA_ERROR_NOT_FOUND] = "named symbol not found",
    [CUDA_ERROR_NOT_READY] = "device not ready",
    [CUDA_ERROR_ILLEGAL_ADDRESS] = "an illegal memory access was encountered",
    [CUDA_ERROR_CONTEXT_IS_DESTROYED] = "context is destroyed",
    [CUDA_ERROR_NOT_PERMITTED] = "operation not permitted",
    [CUDA_ERROR_NOT_SUPPORTED] = "operation not supported",
    [CUDA_ERROR_UNKNOWN] = "unknown error",
};

CUresult cuGetErrorName(CUresult error, const char **pStr)
{
    REQUIRE(pStr);
    *pStr = (size_t)error < sizeof names / sizeof *names ? names[error] : NULL;
    REQUIRE(*pStr);
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    TRY(cuGetErrorName(error, pStr));
    if (descriptions[error])
        *pStr = descriptions[error];
    return CUDA_SUCCESS;
}
