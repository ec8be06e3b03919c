/* Questions about devices. None makes a context. */
#include <stddef.h>
#include <string.h>

#include "runtime/runtime.h"

#define PROPERTY(field, attribute)                                                        \
    {offsetof(struct cudaDeviceProp, field), sizeof(((struct cudaDeviceProp *)0)->field), \
     CU_DEVICE_ATTRIBUTE_##attribute}

/* The fields that are not 0 on a simulated GPU. Each is an int or a size_t. */
static const struct property {
    size_t offset;
    size_t size;
    CUdevice_attribute attribute;
} properties[] = {
    PROPERTY(sharedMemPerBlock, MAX_SHARED_MEMORY_PER_BLOCK),
    PROPERTY(sharedMemPerBlockOptin, MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    PROPERTY(sharedMemPerMultiprocessor, MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    PROPERTY(memPitch, MAX_PITCH),
    PROPERTY(totalConstMem, TOTAL_CONSTANT_MEMORY),
    PROPERTY(textureAlignment, TEXTURE_ALIGNMENT),
    PROPERTY(major, COMPUTE_CAPABILITY_MAJOR),
    PROPERTY(minor, COMPUTE_CAPABILITY_MINOR),
    PROPERTY(multiProcessorCount, MULTIPROCESSOR_COUNT),
    PROPERTY(warpSize, WARP_SIZE),
    PROPERTY(regsPerBlock, MAX_REGISTERS_PER_BLOCK),
    PROPERTY(regsPerMultiprocessor, MAX_REGISTERS_PER_MULTIPROCESSOR),
    PROPERTY(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK),
    PROPERTY(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR),
    PROPERTY(maxBlocksPerMultiProcessor, MAX_BLOCKS_PER_MULTIPROCESSOR),
    PROPERTY(maxThreadsDim[0], MAX_BLOCK_DIM_X),
    PROPERTY(maxThreadsDim[1], MAX_BLOCK_DIM_Y),
    PROPERTY(maxThreadsDim[2], MAX_BLOCK_DIM_Z),
    PROPERTY(maxGridSize[0], MAX_GRID_DIM_X),
    PROPERTY(maxGridSize[1], MAX_GRID_DIM_Y),
    PROPERTY(maxGridSize[2], MAX_GRID_DIM_Z),
    PROPERTY(l2CacheSize, L2_CACHE_SIZE),
    PROPERTY(memoryBusWidth, GLOBAL_MEMORY_BUS_WIDTH),
    PROPERTY(pciBusID, PCI_BUS_ID),
    PROPERTY(pciDeviceID, PCI_DEVICE_ID),
    PROPERTY(pciDomainID, PCI_DOMAIN_ID),
    PROPERTY(asyncEngineCount, ASYNC_ENGINE_COUNT),
    PROPERTY(unifiedAddressing, UNIFIED_ADDRESSING),
    PROPERTY(canMapHostMemory, CAN_MAP_HOST_MEMORY),
    PROPERTY(hostRegisterSupported, HOST_REGISTER_SUPPORTED),
    PROPERTY(canUseHostPointerForRegisteredMem, CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM),
    PROPERTY(streamPrioritiesSupported, STREAM_PRIORITIES_SUPPORTED),
    PROPERTY(memoryPoolsSupported, MEMORY_POOLS_SUPPORTED),
    PROPERTY(managedMemory, MANAGED_MEMORY),
    PROPERTY(concurrentManagedAccess, CONCURRENT_MANAGED_ACCESS),
    PROPERTY(cooperativeLaunch, COOPERATIVE_LAUNCH),
#if CUDART_VERSION < 13000
    PROPERTY(clockRate, CLOCK_RATE),
    PROPERTY(memoryClockRate, MEMORY_CLOCK_RATE),
    PROPERTY(computeMode, COMPUTE_MODE),
    PROPERTY(deviceOverlap, GPU_OVERLAP),
#endif
};

static cudaError_t read_property(char *base, const struct property *property, int device)
{
    int value;
    TRY(driver.cuDeviceGetAttribute(&value, property->attribute, device));
    size_t wide = (size_t)value;
    memcpy(base + property->offset, property->size == sizeof wide ? (void *)&wide : (void *)&value,
           property->size);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    TRY(driver_start());
    REQUIRE(prop);
    memset(prop, 0, sizeof *prop);
    TRY(driver.cuDeviceGetName(prop->name, sizeof prop->name, device));
    TRY(driver.cuDeviceGetUuid(&prop->uuid, device));
    TRY(driver.cuDeviceTotalMem(&prop->totalGlobalMem, device));
    for (size_t i = 0; i < sizeof properties / sizeof *properties; i++)
        TRY(read_property((char *)prop, &properties[i], device));
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    REQUIRE(count);
    *count = 0;
    TRY(driver_start());
    return report(driver.cuDeviceGetCount(count));
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    TRY(driver_start());
    return report(driver.cuDeviceGetAttribute(value, (CUdevice_attribute)attr, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    TRY(driver_start());
    return report(driver.cuDeviceGetPCIBusId(pciBusId, len, device));
}

cudaError_t cudaDeviceGetByPCIBusId(int *device, const char *pciBusId)
{
    TRY(driver_start());
    return report(driver.cuDeviceGetByPCIBusId(device, pciBusId));
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    TRY(driver_start());
    return report(driver.cuDeviceCanAccessPeer(canAccessPeer, device, peerDevice));
}
