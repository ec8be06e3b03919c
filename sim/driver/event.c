/* Events. Each remembers the mark that its latest recording put in a stream. */
#include <stdlib.h>

#include "driver/context.h"
#include "driver/stream.h"
#include "machine/clock.h"

struct CUevent_st {
    struct object object;
    unsigned flags;
    struct work *mark; /* NULL until recorded */
};

static void dispose(struct object *object)
{
    work_drop(((CUevent)object)->mark);
    free(object);
}

static CUresult check(CUevent event)
{
    if (!object_find(event, OBJECT_EVENT))
        return CUDA_ERROR_INVALID_HANDLE;
    return context_check(event->object.context);
}

static bool is_pending(CUevent event)
{
    return event->mark && !event->mark->finished_at;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(context_current(&context));
    if (Flags & CU_EVENT_INTERPROCESS)
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(phEvent && !(Flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)));
    CUevent event = object_new(sizeof *event, OBJECT_EVENT, context, dispose);
    if (!event)
        return CUDA_ERROR_OUT_OF_MEMORY;
    event->flags = Flags;
    *phEvent = event;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent hEvent)
{
    DRIVER_ENTER();
    if (!object_find(hEvent, OBJECT_EVENT))
        return CUDA_ERROR_INVALID_HANDLE;
    object_destroy(&hEvent->object);
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
    DRIVER_ENTER();
    TRY(check(hEvent));
    return is_pending(hEvent) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    DRIVER_ENTER();
    TRY(check(hEvent));
    CUcontext context = hEvent->object.context;
    if (is_pending(hEvent))
        work_wait(hEvent->mark);
    return context_check(context);
}

static CUresult check_timed(CUevent event)
{
    TRY(check(event));
    return event->mark && !(event->flags & CU_EVENT_DISABLE_TIMING) ? CUDA_SUCCESS
                                                                    : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventElapsedTime_v2(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    DRIVER_ENTER();
    REQUIRE(pMilliseconds);
    TRY(check_timed(hStart));
    TRY(check_timed(hEnd));
    if (hStart->object.context != hEnd->object.context)
        return CUDA_ERROR_INVALID_HANDLE;
    if (is_pending(hStart) || is_pending(hEnd))
        return CUDA_ERROR_NOT_READY;
    int64_t elapsed = (int64_t)(hEnd->mark->finished_at - hStart->mark->finished_at);
    *pMilliseconds = (float)((double)elapsed / NS_PER_MS);
    return CUDA_SUCCESS;
}

/* The only flags, here and in wait_for(), are for stream capture. */
static CUresult record(CUevent event, CUstream stream, unsigned flags)
{
    struct work *mark;
    TRY(stream_resolve(&stream));
    TRY(check(event));
    REQUIRE(flags == 0);
    if (event->object.context != stream->object.context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(queue_mark(stream, &mark));
    work_drop(event->mark);
    event->mark = mark;
    return CUDA_SUCCESS;
}

static CUresult wait_for(CUevent event, CUstream stream, unsigned flags)
{
    TRY(stream_resolve(&stream));
    TRY(check(event));
    REQUIRE(flags == 0);
    if (!is_pending(event))
        return CUDA_SUCCESS;
    return queue_submit(stream, &(struct work){.kind = WORK_WAIT, .awaited = event->mark},
                        SUBMIT_ASYNC);
}

CUresult cuCtxRecordEvent(CUcontext hCtx, CUevent hEvent)
{
    struct work *mark;
    DRIVER_ENTER();
    TRY(context_check(hCtx));
    TRY(check(hEvent));
    if (hEvent->object.context != hCtx)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(queue_mark_context(hCtx, &mark));
    work_drop(hEvent->mark);
    hEvent->mark = mark;
    return CUDA_SUCCESS;
}

CUresult cuCtxWaitEvent(CUcontext hCtx, CUevent hEvent)
{
    DRIVER_ENTER();
    TRY(context_check(hCtx));
    TRY(check(hEvent));
    return is_pending(hEvent) ? queue_bar_context(hCtx, hEvent->mark) : CUDA_SUCCESS;
}

BOTH_FLAVOURS(cuEventRecord, _ptsz, (CUevent hEvent, CUstream hStream),
              record(hEvent, STREAM(hStream), 0))
BOTH_FLAVOURS(cuEventRecordWithFlags, _ptsz, (CUevent hEvent, CUstream hStream, unsigned flags),
              record(hEvent, STREAM(hStream), flags))
BOTH_FLAVOURS(cuStreamWaitEvent, _ptsz, (CUstream hStream, CUevent hEvent, unsigned Flags),
              wait_for(hEvent, STREAM(hStream), Flags))
