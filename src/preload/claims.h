/* Other libraries in a process whose PyTorch migrates. They know nothing of the moves, and take
 * any GPU that the driver shows.
 *
 * A library claims a GPU when it takes a context, memory or code there. The gate then asks the
 * broker for that very GPU, waits for it, and never gives it back. Its request is one of the job's,
 * and is not movable, so the broker offers PyTorch the same GPU, and does not ask the job off it.
 */
#ifndef PRELOAD_CLAIMS_H
#define PRELOAD_CLAIMS_H

#include "preload/real.h"

enum claim_kind {
    CLAIM_RESOURCE,  /* a new context, or memory */
    CLAIM_REFERENCE, /* to a primary context that is there already */
    CLAIM_CODE,
};

/* For a call that names its device, and for one that works in the current context. */
CUresult claims_make(CUdevice device, enum claim_kind kind);
CUresult claims_make_here(enum claim_kind kind);

/* Whether a library has claimed the device. */
bool claims_include(CUdevice device);

/* What follows is for the Python layer, in _automatic/claims.py. */

enum claim_answer {
    CLAIM_GO_ON,
    CLAIM_REFUSE,
    CLAIM_INTERRUPT, /* refuse, and raise SIGINT again, since the handler has swallowed it */
};

/* Hears of a claim on a GPU that the process does not hold, and gives up any other GPU. It may wait
 * for the GPU itself, unless `is_from_runtime`: the runtime's locks may be held then. The device is
 * -1 if the caller counts on a context that PyTorch has not made. `library` is NULL for PyTorch. */
typedef enum claim_answer claim_handler(int device, const char *library, bool is_from_runtime);

/* Returns NULL in a thread that Python does not know. Needs no lock. */
typedef void *claim_thread_test(void);

/* Until this is called, and after a call with a NULL handler, there are no claims. */
__attribute__((visibility("default"))) void aga_gate_handle_claims(claim_handler *handler,
                                                                   claim_thread_test *test);

#endif
