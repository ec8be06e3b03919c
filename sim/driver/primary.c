/* Primary contexts: one for each device, shared by the whole process and counted. */
#include "driver/context.h"
#include "driver/queue.h"

static CUresult primary_of(CUdevice ordinal, CUcontext *context)
{
    TRY(device_check(ordinal));
    struct device *device = &driver.devices[ordinal];
    if (!device->primary)
        device->primary = context_new(ordinal);
    if (!device->primary)
        return CUDA_ERROR_OUT_OF_MEMORY;
    device->primary->primary = true;
    *context = device->primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    CUcontext context;
    DRIVER_ENTER();
    REQUIRE(pctx);
    TRY(primary_of(dev, &context));
    if (!context->active)
        TRY(context_activate(context));
    context->retains++;
    *pctx = context;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice dev)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(primary_of(dev, &context));
    if (context->retains == 0)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (--context->retains == 0)
        queue_drain(context);
    /* Another thread may have retained it during the wait. */
    if (context->retains == 0)
        context_deactivate(context);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice dev)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(primary_of(dev, &context));
    queue_drain(context);
    context_deactivate(context);
    context->flags = 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags_v2(CUdevice dev, unsigned int flags)
{
    CUcontext context;
    DRIVER_ENTER();
    REQUIRE(!(flags & ~CU_CTX_FLAGS_MASK));
    TRY(primary_of(dev, &context));
    context->flags = flags;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned int *flags, int *active)
{
    CUcontext context;
    DRIVER_ENTER();
    REQUIRE(flags && active);
    TRY(primary_of(dev, &context));
    *flags = context->flags;
    *active = context->active;
    return CUDA_SUCCESS;
}
