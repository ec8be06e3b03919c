/* From the stream handle that a program passes to the stream that it means. */
#pragma once

#include "driver/queue.h"

/* For use inside BOTH_FLAVOURS: spells out what stream 0 means. */
#define STREAM(handle) ((handle) ? (handle) : null_stream)

/* Replaces `*stream` by a real stream, and checks that its context is fit for work. */
CUresult stream_resolve(CUstream *stream);

/* The same for a call that queues work or waits for it. The legacy stream may be unusable. */
CUresult stream_resolve_for_work(CUstream *stream);

/* Queues the work on a real stream, or captures it. */
CUresult stream_submit(CUstream stream, const struct work *work, enum submit_mode mode);
