/* Pools, and allocating in a stream's order. */
#include "runtime/runtime.h"

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    TRY(context_bind_for(hStream));
    return report(driver.cuMemAllocAsync((CUdeviceptr *)devPtr, size, hStream));
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    TRY(context_bind_for(hStream));
    return report(driver.cuMemFreeAsync((CUdeviceptr)devPtr, hStream));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *memPool, int device)
{
    TRY(driver_start());
    return report(driver.cuDeviceGetDefaultMemPool(memPool, device));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value)
{
    TRY(driver_start());
    return report(driver.cuMemPoolGetAttribute(memPool, (CUmemPool_attribute)attr, value));
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t memPool, enum cudaMemPoolAttr attr, void *value)
{
    TRY(driver_start());
    return report(driver.cuMemPoolSetAttribute(memPool, (CUmemPool_attribute)attr, value));
}

cudaError_t cudaMemPoolSetAccess(cudaMemPool_t memPool, const struct cudaMemAccessDesc *descList,
                                 size_t count)
{
    TRY(driver_start());
    return report(driver.cuMemPoolSetAccess(memPool, (const CUmemAccessDesc *)descList, count));
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t memPool, size_t minBytesToKeep)
{
    TRY(driver_start());
    return report(driver.cuMemPoolTrimTo(memPool, minBytesToKeep));
}
