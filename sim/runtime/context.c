/*
 * The current device.
 *
 * It is the device of the thread's current driver context, or 0 if there is none. The runtime
 * holds one reference to the primary context of each device that has been used.
 */
#include <pthread.h>

#include "runtime/runtime.h"

enum {
    MAX_DEVICES = 64,
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(CUcontext) primaries[MAX_DEVICES];

static CUresult is_ready(int device, bool *ready)
{
    unsigned flags;
    int active = 0;
    CUresult result = driver.cuDevicePrimaryCtxGetState(device, &flags, &active);
    *ready = active && primaries[device];
    return result;
}

/* After a reset the old reference is still counted, so it is traded for the new one. */
static cudaError_t retain(int device)
{
    bool ready;
    CUcontext context;
    TRY(is_ready(device, &ready));
    if (ready)
        return cudaSuccess;
    TRY(driver.cuDevicePrimaryCtxRetain(&context, device));
    if (primaries[device])
        TRY(driver.cuDevicePrimaryCtxRelease(device));
    primaries[device] = context;
    return cudaSuccess;
}

cudaError_t context_primary(int device, CUcontext *context)
{
    bool ready;
    TRY(driver_start());
    if (device < 0 || device >= MAX_DEVICES)
        return report(cudaErrorInvalidDevice);
    /* A forked child fails here, before it can meet a mutex that another thread held. */
    TRY(is_ready(device, &ready));
    if (!ready) {
        pthread_mutex_lock(&mutex);
        cudaError_t result = retain(device);
        pthread_mutex_unlock(&mutex);
        TRY(result);
    }
    *context = primaries[device];
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    CUcontext context = NULL;
    TRY(context_primary(device, &context));
    return report(driver.cuCtxSetCurrent(context));
}

/* `*usable` is false if the thread has no context, or a primary one that has been reset. */
static cudaError_t find_current(int *device, bool *usable)
{
    CUcontext context;
    *device = 0;
    *usable = false;
    TRY(driver_start());
    TRY(driver.cuCtxGetCurrent(&context));
    if (!context)
        return cudaSuccess;
#if CUDART_VERSION >= 13000
    CUresult result = driver.cuCtxGetDevice(device, context);
#else
    CUresult result = driver.cuCtxGetDevice(device);
#endif
    *usable = result == CUDA_SUCCESS;
    for (int i = 0; result == CUDA_ERROR_CONTEXT_IS_DESTROYED && i < MAX_DEVICES; i++) {
        if (primaries[i] == context) {
            *device = i;
            return cudaSuccess;
        }
    }
    return report(result);
}

cudaError_t cudaGetDevice(int *device)
{
    bool usable;
    REQUIRE(device);
    return find_current(device, &usable);
}

cudaError_t context_bind(void)
{
    int device;
    bool usable;
    TRY(find_current(&device, &usable));
    return usable ? cudaSuccess : cudaSetDevice(device);
}

cudaError_t context_bind_for(cudaStream_t stream)
{
    bool is_default = !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
    return is_default ? context_bind() : driver_start();
}

cudaError_t cudaDeviceReset(void)
{
    int device;
    TRY(cudaGetDevice(&device));
    return report(driver.cuDevicePrimaryCtxReset(device));
}

cudaError_t cudaDeviceSynchronize(void)
{
    TRY(context_bind());
#if CUDART_VERSION >= 13000
    return report(driver.cuCtxSynchronize(NULL));
#else
    return report(driver.cuCtxSynchronize());
#endif
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned int flags)
{
    CUcontext peer = NULL;
    TRY(context_bind());
    TRY(context_primary(peerDevice, &peer));
    return report(driver.cuCtxEnablePeerAccess(peer, flags));
}

cudaError_t cudaDeviceDisablePeerAccess(int peerDevice)
{
    CUcontext peer = NULL;
    TRY(context_bind());
    TRY(context_primary(peerDevice, &peer));
    return report(driver.cuCtxDisablePeerAccess(peer));
}
