/* Counting the stream captures that are open; contexts.h says why. */
#include "preload/contexts.h"
#include "preload/wrap/wrap.h"

#define BEGIN(symbol, null_stream)    \
    WRAPPER(symbol)                   \
    {                                 \
        TRY(claims_supply_context()); \
        if (!features.counted)        \
            return FORWARD(symbol);   \
        KEEP_RESIDENT();              \
        LOCKED(contexts_lock);        \
        TRY(FORWARD(symbol));         \
        contexts_captures++;          \
        return CUDA_SUCCESS;          \
    }

BOTH_FLAVOURS(BEGIN, cuStreamBeginCapture)
BOTH_FLAVOURS(BEGIN, cuStreamBeginCapture_v2)
BOTH_FLAVOURS(BEGIN, cuStreamBeginCaptureToGraph)
BOTH_FLAVOURS(BEGIN, cuStreamBeginCaptureToCig)

/* Some failures end a capture, and some do not. */
static CUresult note_end(CUstream stream, bool was_capturing, CUresult result)
{
    bool ended = result == CUDA_SUCCESS || (was_capturing && !stream_is_capturing(stream));

    if (ended && contexts_captures)
        contexts_captures--;
    return result;
}

#define END(symbol, null_stream)                                 \
    WRAPPER(symbol)                                              \
    {                                                            \
        CUstream stream = hStream ? hStream : (null_stream);     \
        if (!features.counted)                                   \
            return FORWARD(symbol);                              \
        LOCKED(contexts_lock);                                   \
        bool was_capturing = stream_is_capturing(stream);        \
        return note_end(stream, was_capturing, FORWARD(symbol)); \
    }

BOTH_FLAVOURS(END, cuStreamEndCapture)
BOTH_FLAVOURS(END, cuStreamEndCaptureToCig)
