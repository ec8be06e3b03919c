#include "preload/contexts.h"

#include <stdlib.h>

#include "preload/locked.h"

#define RECORD_EVENT_SINCE 12050 /* the driver that brought cuCtxRecordEvent() */

pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;
atomic_uint contexts_captures;

static LIST_HEAD(, context) contexts;

void contexts_add(struct context *context)
{
    LIST_INSERT_HEAD(&contexts, context, link);
}

void contexts_remove(struct context *context)
{
    LIST_REMOVE(context, link);
    free(context);
    if (LIST_EMPTY(&contexts))
        contexts_captures = 0;
}

struct context *contexts_find(CUcontext handle)
{
    struct context *context;

    LIST_FOREACH (context, &contexts, link) {
        if (context->handle == handle)
            break;
    }
    return context;
}

struct context *contexts_find_primary(CUdevice device)
{
    struct context *context;

    LIST_FOREACH (context, &contexts, link) {
        if (context->primary && context->device == device)
            break;
    }
    return context;
}

static CUresult record_fence(struct context *context)
{
    int version = 0;

    TRY(REAL(cuDriverGetVersion)(&version));
    if (version < RECORD_EVENT_SINCE)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (!context->fence)
        TRY(REAL(cuEventCreate)(&context->fence, CU_EVENT_DISABLE_TIMING));
    return REAL(cuCtxRecordEvent)(context->handle, context->fence);
}

/* An older driver can only wait. A context that has failed has no work left. */
bool contexts_place_fence(void)
{
    struct context *context;

    LOCKED(contexts_lock);
    if (contexts_captures)
        return false;
    LIST_FOREACH (context, &contexts, link) {
        if (REAL(cuCtxSetCurrent)(context->handle) == CUDA_SUCCESS &&
            record_fence(context) != CUDA_SUCCESS)
            REAL(cuCtxSynchronize)();
    }
    return true;
}

bool contexts_are_past_fence(void)
{
    const struct context *context;

    LOCKED(contexts_lock);
    LIST_FOREACH (context, &contexts, link) {
        if (context->fence && REAL(cuEventQuery)(context->fence) == CUDA_ERROR_NOT_READY)
            return false;
    }
    return true;
}
