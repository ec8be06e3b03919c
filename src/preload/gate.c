/* The gate, which keeps a process off the GPUs that its job was not granted.
 *
 * What a process can see is fixed at cuInit. One that has not opened a libaga handle by then is
 * bound there: it waits for a grant, and sees nothing else. One that has may move between GPUs, so
 * it sees them all, and is stopped when it would make a context on one that it does not hold. */
#include "client/gate.h"

#include <pthread.h>
#include <stdatomic.h>

#include "common/text.h"
#include "preload/binding.h"
#include "preload/real.h"
#include "preload/wrappers.h"

#define WITNESSES_MAX 4 /* a process may load several copies of libaga */

static gate_witness *_Atomic witnesses[WITNESSES_MAX];
static atomic_bool asks_for_itself;
static CUresult binding_result;

void aga_gate_register(gate_witness *witness)
{
    for (int i = 0; i < WITNESSES_MAX; i++) {
        gate_witness *none = NULL;

        if (atomic_compare_exchange_strong(&witnesses[i], &none, witness))
            return;
    }
}

static bool is_witnessed(const char *uuid)
{
    for (int i = 0; i < WITNESSES_MAX && witnesses[i]; i++) {
        if (witnesses[i](uuid))
            return true;
    }
    return false;
}

static void decide(void)
{
    text_speaker = "agarun";
    if (!binding_is_needed())
        return;
    asks_for_itself = is_witnessed(NULL);
    if (!asks_for_itself && binding_acquire() < 0)
        binding_result = CUDA_ERROR_NO_DEVICE;
}

CUresult cuInit(unsigned Flags)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (!real_symbol("cuInit", true))
        return CUDA_ERROR_NO_DEVICE;
    pthread_once(&once, decide);
    return binding_result != CUDA_SUCCESS ? binding_result : REAL(cuInit, Flags);
}

static bool is_shut(CUdevice device)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    char name[GPU_UUID_SIZE];
    CUuuid uuid;

    /* The driver has its own error for a device that it does not know. */
    if (!asks_for_itself || REAL(cuDeviceGetUuid_v2, &uuid, device) != CUDA_SUCCESS)
        return false;
    driver_format_uuid(&uuid, name);
    if (is_witnessed(name))
        return false;
    if (!atomic_flag_test_and_set(&said))
        text_say("kept the program off %s, which it was not granted; if it cannot be told which "
                 "GPU to use, run it with --hold",
                 name);
    return true;
}

/* Libraries retain a context that the process left behind without meaning to compute there. */
static bool has_primary_context(CUdevice device)
{
    unsigned flags;
    int active;

    return REAL(cuDevicePrimaryCtxGetState, device, &flags, &active) == CUDA_SUCCESS && active;
}

#define GATED(device, call) (is_shut(device) ? CUDA_ERROR_DEVICE_UNAVAILABLE : (call))

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    if (asks_for_itself && !has_primary_context(dev) && is_shut(dev))
        return CUDA_ERROR_DEVICE_UNAVAILABLE;
    return REAL(cuDevicePrimaryCtxRetain, pctx, dev);
}

CUresult cuCtxCreate(CUcontext *pctx, unsigned flags, CUdevice dev)
{
    return GATED(dev, REAL(cuCtxCreate, pctx, flags, dev));
}

CUresult cuCtxCreate_v2(CUcontext *pctx, unsigned flags, CUdevice dev)
{
    return GATED(dev, REAL(cuCtxCreate_v2, pctx, flags, dev));
}

CUresult cuCtxCreate_v3(CUcontext *pctx, CUexecAffinityParam *paramsArray, int numParams,
                        unsigned flags, CUdevice dev)
{
    return GATED(dev, REAL(cuCtxCreate_v3, pctx, paramsArray, numParams, flags, dev));
}

CUresult cuCtxCreate_v4(CUcontext *pctx, CUctxCreateParams *ctxCreateParams, unsigned flags,
                        CUdevice dev)
{
    return GATED(dev, REAL(cuCtxCreate_v4, pctx, ctxCreateParams, flags, dev));
}

CUresult cuGreenCtxCreate(CUgreenCtx *phCtx, CUdevResourceDesc desc, CUdevice dev, unsigned flags)
{
    return GATED(dev, REAL(cuGreenCtxCreate, phCtx, desc, dev, flags));
}
