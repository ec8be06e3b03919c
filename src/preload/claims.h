/* Other libraries in a process whose PyTorch migrates. They know nothing of the moves, and take
 * any GPU that the driver shows.
 *
 * A library claims a GPU when it takes a context, memory or code there. The gate then asks the
 * broker for that very GPU, waits for it, and never gives it back. Its request is one of the job's,
 * and is not movable, so the broker offers PyTorch the same GPU, and does not ask the job off it.
 *
 * If the job cannot leave another GPU, the library claims that one instead. After a claim, every
 * device that a library names is the claimed one. The count of devices stays, and so does the true
 * ordinal of a context, since the runtime looks a context's device up among those it has counted.
 */
#pragma once

#include "preload/real.h"

enum claim_kind {
    CLAIM_RESOURCE,  /* a new context, or memory */
    CLAIM_REFERENCE, /* to a primary context or a pool that is there already; a stream or event */
    CLAIM_CODE,
    CLAIM_ENTRY, /* a context is made current */
};

/* For a call that names its device, which this may replace. */
CUresult claims_make(CUdevice *device, enum claim_kind kind);

/* For a call that works in the current context, which this may replace. */
CUresult claims_make_here(enum claim_kind kind);

/* For a call that needs a current context. A library may rely on PyTorch's context, which does not
 * exist while the job is on the CPU. The call then waits for it. The caller must hold no lock. */
CUresult claims_supply_context(void);

/* For a call that only queries a device: the device that a claim on this one would give. */
CUdevice claims_translate(CUdevice device);

/* False in a process whose PyTorch does not migrate, where the calls above do nothing. */
bool claims_are_possible(void);

/* Whether a library has claimed the device. */
bool claims_include(CUdevice device);

/* What follows is for the Python layer, in _automatic/waits/claims.py. */

enum claim_answer {
    CLAIM_GO_ON,
    CLAIM_REFUSE,
    CLAIM_INTERRUPT, /* refuse, and raise SIGINT again, since the handler has swallowed it */
};

/* Hears of a claim on a GPU that the process does not hold, and gives up any other GPU if it can.
 * It may wait for the GPU itself, unless `is_from_runtime`: the runtime's locks may be held then.
 * The device is -1 if the caller counts on PyTorch's context. `library` is NULL for PyTorch. */
typedef enum claim_answer claim_handler(int device, const char *library, bool is_from_runtime);

/* Whether the job has a GPU that it can never leave. */
typedef bool claim_stay_test(void);

/* Returns NULL in a thread that Python does not know. Needs no lock. */
typedef void *claim_thread_test(void);

/* Until this is called, and after a call with NULL for the first two, there are no new claims. */
__attribute__((visibility("default"))) void
aga_gate_handle_claims(claim_handler *handler, claim_stay_test *stays, claim_thread_test *test);
