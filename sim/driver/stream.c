/* Streams as programs see them. Priorities are remembered, and change nothing. */
#include "driver/stream.h"

#include "driver/capture.h"
#include "driver/context.h"

enum {
    LEAST_PRIORITY = 0,
    GREATEST_PRIORITY = -5,
};

/* A context's default streams are made on first use. */
static CUresult find_implicit(enum stream_role role, CUstream *found)
{
    CUcontext context;
    TRY(context_current(&context));
    uint64_t thread = role == STREAM_PER_THREAD ? driver_thread() : 0;
    CUstream stream = context->streams;
    while (stream && (stream->role != role || stream->thread != thread))
        stream = stream->next;
    if (!stream)
        stream = queue_new(context);
    if (!stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stream->role = role;
    stream->thread = thread;
    *found = stream;
    return CUDA_SUCCESS;
}

CUresult stream_resolve(CUstream *stream)
{
    if (*stream == CU_STREAM_LEGACY)
        return find_implicit(STREAM_LEGACY, stream);
    if (*stream == CU_STREAM_PER_THREAD)
        return find_implicit(STREAM_PER_THREAD, stream);
    if (!object_find(*stream, OBJECT_STREAM))
        return CUDA_ERROR_INVALID_HANDLE;
    return context_check((*stream)->object.context);
}

CUresult stream_resolve_for_work(CUstream *stream)
{
    TRY(stream_resolve(stream));
    return capture_check_legacy(*stream);
}

CUresult stream_submit(CUstream stream, const struct work *work, enum submit_mode mode)
{
    TRY(capture_check_legacy(stream));
    return stream->branch ? capture_work(stream, work) : queue_submit(stream, work, mode);
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(context_current(&context));
    if (leastPriority)
        *leastPriority = LEAST_PRIORITY;
    if (greatestPriority)
        *greatestPriority = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned int flags, int priority)
{
    CUcontext context;
    DRIVER_ENTER();
    TRY(context_current(&context));
    REQUIRE(phStream && !(flags & ~CU_STREAM_NON_BLOCKING));
    CUstream stream = queue_new(context);
    if (!stream)
        return CUDA_ERROR_OUT_OF_MEMORY;
    stream->flags = flags;
    if (priority < LEAST_PRIORITY)
        stream->priority = priority < GREATEST_PRIORITY ? GREATEST_PRIORITY : priority;
    *phStream = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    return cuStreamCreateWithPriority(phStream, Flags, LEAST_PRIORITY);
}

CUresult cuStreamDestroy_v2(CUstream hStream)
{
    DRIVER_ENTER();
    if (!object_find(hStream, OBJECT_STREAM))
        return CUDA_ERROR_INVALID_HANDLE;
    capture_leave(hStream);
    object_destroy(&hStream->object);
    return CUDA_SUCCESS;
}

static CUresult resolve_to_observe(CUstream *stream)
{
    TRY(stream_resolve_for_work(stream));
    TRY(capture_forbid(*stream));
    return capture_check_unsafe();
}

static CUresult query(CUstream stream)
{
    TRY(resolve_to_observe(&stream));
    return queue_is_idle(stream) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult synchronize(CUstream stream)
{
    TRY(resolve_to_observe(&stream));
    if (!queue_is_idle(stream))
        TRY(queue_submit(stream, &(struct work){.kind = WORK_MARK}, SUBMIT_AND_WAIT));
    pool_trim_all();
    return CUDA_SUCCESS;
}

BOTH_FLAVOURS(cuStreamQuery, _ptsz, (CUstream hStream), query(STREAM(hStream)))
BOTH_FLAVOURS(cuStreamSynchronize, _ptsz, (CUstream hStream), synchronize(STREAM(hStream)))

/* Defines a call that reports `value`, an expression in `stream`. */
#define STREAM_PROPERTY(name, type, value)                                   \
    static CUresult read_##name(CUstream stream, __typeof__(type) *output)   \
    {                                                                        \
        TRY(stream_resolve(&stream));                                        \
        REQUIRE(output);                                                     \
        *output = (value);                                                   \
        return CUDA_SUCCESS;                                                 \
    }                                                                        \
    BOTH_FLAVOURS(name, _ptsz, (CUstream hStream, __typeof__(type) *output), \
                  read_##name(STREAM(hStream), output))

STREAM_PROPERTY(cuStreamGetPriority, int, stream->priority)
STREAM_PROPERTY(cuStreamGetFlags, unsigned, stream->flags)
STREAM_PROPERTY(cuStreamGetId, unsigned long long, stream->id)
STREAM_PROPERTY(cuStreamGetCtx, CUcontext, stream->object.context)
STREAM_PROPERTY(cuStreamGetDevice, CUdevice, stream->object.context->device)

static CUresult read_contexts(CUstream stream, CUcontext *context, CUgreenCtx *green)
{
    if (green)
        *green = NULL;
    return read_cuStreamGetCtx(stream, context);
}

BOTH_FLAVOURS(cuStreamGetCtx_v2, _ptsz, (CUstream hStream, CUcontext *pCtx, CUgreenCtx *pGreenCtx),
              read_contexts(STREAM(hStream), pCtx, pGreenCtx))
