#include "preload/claims.h"

#include <signal.h>

#include "preload/binding.h"
#include "preload/callers.h"
#include "preload/gate.h"
#include "preload/locked.h"

#define NO_DEVICE (-1)
#define ATTEMPTS 2 /* PyTorch may take another GPU just as the gate asks */

static claim_handler *_Atomic handler;
static claim_thread_test *_Atomic is_pythons_thread;
static atomic_int claimed = NO_DEVICE;

void aga_gate_handle_claims(claim_handler *new_handler, claim_thread_test *test)
{
    is_pythons_thread = test;
    handler = new_handler;
}

bool claims_include(CUdevice device)
{
    return device != NO_DEVICE && device == claimed;
}

/* The handler needs Python's lock, whose holder may be waiting for a thread of the library's. So
 * in such a thread it runs only if there is no other way. */
static CUresult tell_python(CUdevice device, struct caller caller)
{
    static _Thread_local bool is_inside;
    claim_handler *tell = handler;

    if (!tell || is_inside || !(is_pythons_thread() || gate_holds_any()))
        return CUDA_SUCCESS;
    is_inside = true;

    enum claim_answer answer = tell(device, caller.library, caller.is_from_runtime);
    is_inside = false;
    if (answer == CLAIM_INTERRUPT)
        raise(SIGINT);
    return answer == CLAIM_GO_ON ? CUDA_SUCCESS : CUDA_ERROR_DEVICE_UNAVAILABLE;
}

static bool keep(CUdevice device, const char *uuid)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    LOCKED(lock);
    if (claimed == NO_DEVICE && binding_keep(uuid) == 0)
        claimed = device;
    return claimed == device;
}

static CUresult await(CUdevice device, const char *uuid, struct caller caller)
{
    for (int i = 0; i < ATTEMPTS && claimed == NO_DEVICE; i++) {
        if (!gate_holds(uuid))
            TRY(tell_python(device, caller));
        keep(device, uuid);
    }
    return claims_include(device) ? CUDA_SUCCESS : gate_refuse(uuid);
}

static bool is_claim(struct caller caller, enum claim_kind kind, bool is_held)
{
    /* Code that comes through the runtime is of no use without memory, which is claimed too. */
    if (caller.library)
        return !is_held || kind != CLAIM_CODE || caller.is_direct;
    /* C++ code can have PyTorch use a GPU unseen. It cannot be moved off another in mid-call. */
    return kind != CLAIM_REFERENCE && !gate_holds_any();
}

CUresult claims_make(CUdevice device, enum claim_kind kind)
{
    char uuid[GPU_UUID_SIZE];

    if (!handler || claims_include(device) || !gate_guards(device, uuid))
        return CUDA_SUCCESS;

    struct caller caller = callers_find();
    return is_claim(caller, kind, gate_holds(uuid)) ? await(device, uuid, caller) : CUDA_SUCCESS;
}

CUresult claims_make_here(enum claim_kind kind)
{
    CUdevice device;

    if (!handler)
        return CUDA_SUCCESS;
    if (REAL(cuCtxGetDevice)(&device) == CUDA_ERROR_INVALID_CONTEXT)
        TRY(tell_python(NO_DEVICE, callers_find()));
    return REAL(cuCtxGetDevice)(&device) == CUDA_SUCCESS ? claims_make(device, kind) : CUDA_SUCCESS;
}
