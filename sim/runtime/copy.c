/* Copies and fills. */
#include "runtime/runtime.h"

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    TRY(context_bind());
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return report(driver.cuMemcpyHtoD((CUdeviceptr)dst, src, count));
    case cudaMemcpyDeviceToHost:
        return report(driver.cuMemcpyDtoH(dst, (CUdeviceptr)src, count));
    case cudaMemcpyDeviceToDevice:
        return report(driver.cuMemcpyDtoD((CUdeviceptr)dst, (CUdeviceptr)src, count));
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return report(driver.cuMemcpy((CUdeviceptr)dst, (CUdeviceptr)src, count));
    }
    return report(cudaErrorInvalidMemcpyDirection);
}

cudaError_t cudaMemcpyPeer(void *dst, int dstDevice, const void *src, int srcDevice, size_t count)
{
    CUcontext to;
    CUcontext from;
    TRY(context_bind());
    TRY(context_primary(dstDevice, &to));
    TRY(context_primary(srcDevice, &from));
    return report(driver.cuMemcpyPeer((CUdeviceptr)dst, to, (CUdeviceptr)src, from, count));
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    TRY(context_bind());
    return report(driver.cuMemsetD8((CUdeviceptr)devPtr, (unsigned char)value, count));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    TRY(context_bind_for(stream));
    switch (kind) {
    case cudaMemcpyHostToDevice:
        return report(driver.cuMemcpyHtoDAsync((CUdeviceptr)dst, src, count, stream));
    case cudaMemcpyDeviceToHost:
        return report(driver.cuMemcpyDtoHAsync(dst, (CUdeviceptr)src, count, stream));
    case cudaMemcpyDeviceToDevice:
        return report(driver.cuMemcpyDtoDAsync((CUdeviceptr)dst, (CUdeviceptr)src, count, stream));
    case cudaMemcpyHostToHost:
    case cudaMemcpyDefault:
        return report(driver.cuMemcpyAsync((CUdeviceptr)dst, (CUdeviceptr)src, count, stream));
    }
    return report(cudaErrorInvalidMemcpyDirection);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream)
{
    CUcontext to;
    CUcontext from;
    TRY(context_bind_for(stream));
    TRY(context_primary(dstDevice, &to));
    TRY(context_primary(srcDevice, &from));
    return report(
        driver.cuMemcpyPeerAsync((CUdeviceptr)dst, to, (CUdeviceptr)src, from, count, stream));
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    TRY(context_bind_for(stream));
    return report(driver.cuMemsetD8Async((CUdeviceptr)devPtr, (unsigned char)value, count, stream));
}
