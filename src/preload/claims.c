#include "preload/claims.h"

#include <signal.h>

#include "preload/binding.h"
#include "preload/callers.h"
#include "preload/gate.h"
#include "preload/locked.h"

#define NO_DEVICE (-1)
#define ATTEMPTS 2 /* PyTorch may take another GPU just as the gate asks */

static claim_handler *_Atomic handler;
static claim_stay_test *_Atomic job_stays;
static claim_thread_test *_Atomic is_pythons_thread;
static atomic_int claimed = NO_DEVICE;

/* If true, a thread with no current context has removed it on purpose. */
static _Thread_local bool has_had_context;
static _Thread_local bool is_in_python;

void aga_gate_handle_claims(claim_handler *new_handler, claim_stay_test *stays,
                            claim_thread_test *test)
{
    is_pythons_thread = test;
    job_stays = stays;
    handler = new_handler;
}

bool claims_include(CUdevice device)
{
    return device != NO_DEVICE && device == claimed;
}

bool claims_are_possible(void)
{
    return handler || claimed != NO_DEVICE;
}

/* Never from a library's own thread: the thread that holds Python's lock may be waiting for it. */
static bool may_call_python(void)
{
    return handler && !is_in_python && is_pythons_thread();
}

static CUresult tell_python(CUdevice device, struct caller caller)
{
    claim_handler *tell = handler;

    if (!tell || !may_call_python())
        return CUDA_SUCCESS;
    is_in_python = true;

    enum claim_answer answer = tell(device, caller.library, caller.is_from_runtime);
    is_in_python = false;
    if (answer == CLAIM_INTERRUPT)
        raise(SIGINT);
    return answer == CLAIM_GO_ON ? CUDA_SUCCESS : CUDA_ERROR_DEVICE_UNAVAILABLE;
}

/* Returns `otherwise` if the process holds no GPU. */
static CUdevice held_device(CUdevice otherwise)
{
    char uuid[GPU_UUID_SIZE];

    for (CUdevice device = 0; gate_guards(device, uuid); device++) {
        if (gate_holds(uuid))
            return device;
    }
    return otherwise;
}

static void keep(CUdevice device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char uuid[GPU_UUID_SIZE];

    LOCKED(lock);
    if (claimed == NO_DEVICE && gate_guards(device, uuid) && binding_keep(uuid) == 0)
        claimed = device;
}

/* PyTorch keeps its state by ordinal, so only a library can be given another device. */
static CUresult await(CUdevice *device, const char *uuid, struct caller caller)
{
    for (int i = 0; i < ATTEMPTS && claimed == NO_DEVICE; i++) {
        if (!gate_holds(uuid))
            TRY(tell_python(*device, caller));
        keep(caller.library && !gate_holds(uuid) ? held_device(*device) : *device);
    }
    if (caller.library && claimed != NO_DEVICE && !gate_holds(uuid))
        *device = claimed;
    return claims_include(*device) || gate_holds(uuid) ? CUDA_SUCCESS : gate_refuse(uuid);
}

static bool is_claim(struct caller caller, enum claim_kind kind, bool is_held)
{
    /* Code that comes through the runtime is of no use without memory, which is claimed too. */
    if (caller.library)
        return !is_held || kind != CLAIM_CODE || caller.is_direct;
    /* C++ code can make PyTorch use a GPU unseen. The job cannot leave another GPU in mid-call. */
    return (kind == CLAIM_RESOURCE || kind == CLAIM_CODE) && handler && !gate_holds_any();
}

CUresult claims_make(CUdevice *device, enum claim_kind kind)
{
    char uuid[GPU_UUID_SIZE];

    if (!claims_are_possible() || claims_include(*device) || !gate_guards(*device, uuid))
        return CUDA_SUCCESS;

    bool is_held = gate_holds(uuid);
    if (is_held && kind == CLAIM_ENTRY)
        return CUDA_SUCCESS;

    struct caller caller = callers_find();
    return is_claim(caller, kind, is_held) ? await(device, uuid, caller) : CUDA_SUCCESS;
}

/* Calls the wrappers, so that the context is counted. One reference is kept for good. */
static CUresult enter_primary_context(CUdevice device)
{
    static atomic_flag is_retained = ATOMIC_FLAG_INIT;
    CUcontext context;

    TRY(cuDevicePrimaryCtxRetain(&context, device));
    if (atomic_flag_test_and_set(&is_retained))
        cuDevicePrimaryCtxRelease_v2(device);
    has_had_context = true;
    return REAL(cuCtxSetCurrent)(context);
}

CUresult claims_supply_context(void)
{
    CUcontext context;

    if (!handler || has_had_context || REAL(cuCtxGetCurrent)(&context) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    has_had_context = context != NULL;
    if (context || !may_call_python())
        return CUDA_SUCCESS;

    /* The runtime makes a context by itself when it needs one. */
    struct caller caller = callers_find();
    if (!caller.library || caller.is_from_runtime)
        return CUDA_SUCCESS;
    TRY(tell_python(NO_DEVICE, caller));

    CUdevice device = held_device(NO_DEVICE);
    return device == NO_DEVICE ? CUDA_SUCCESS : enter_primary_context(device);
}

/* A migration of the job may have changed the thread's context. */
static CUresult restore(CUcontext context)
{
    CUcontext current;

    TRY(REAL(cuCtxGetCurrent)(&current));
    return current == context ? CUDA_SUCCESS : REAL(cuCtxSetCurrent)(context);
}

CUresult claims_make_here(enum claim_kind kind)
{
    CUcontext context;
    CUdevice current;

    if (!claims_are_possible())
        return CUDA_SUCCESS;
    if (kind != CLAIM_ENTRY)
        TRY(claims_supply_context());
    if (REAL(cuCtxGetDevice)(&current) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    has_had_context = true;
    TRY(REAL(cuCtxGetCurrent)(&context));

    CUdevice device = current;
    TRY(claims_make(&device, kind));
    return device == current ? restore(context) : enter_primary_context(device);
}

/* A library often asks what a GPU can do before it claims it, so the claim is made at once. */
static void claim_if_job_stays(struct caller caller)
{
    claim_stay_test *stays = job_stays;

    if (stays && !caller.is_from_runtime && may_call_python() && stays())
        keep(held_device(NO_DEVICE));
}

CUdevice claims_translate(CUdevice device)
{
    char uuid[GPU_UUID_SIZE];

    if (!claims_are_possible() || claims_include(device) || !gate_guards(device, uuid))
        return device;
    if (gate_holds(uuid) || (claimed == NO_DEVICE && !gate_holds_any()))
        return device;

    struct caller caller = callers_find();
    if (caller.library && claimed == NO_DEVICE)
        claim_if_job_stays(caller);
    return caller.library && claimed != NO_DEVICE ? claimed : device;
}
