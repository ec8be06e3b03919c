/*
 * Doing one piece of work, in the time that the model gives it.
 *
 * Kernels follow the stream's own clock rather than the moment that its thread wakes, so the
 * host's scheduling delays do not add up over many short kernels.
 */
#include <string.h>

#include "driver/context.h"
#include "driver/queue.h"
#include "machine/timeline.h"

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* A turn covers the kernels queued behind this one too, so short kernels get their fair share. */
static uint64_t turn_length(const struct work *work, uint64_t remaining)
{
    uint64_t length = least(remaining, TIMELINE_TURN_NS);
    for (work = work->next; work && length < TIMELINE_TURN_NS; work = work->next) {
        if (work->kind != WORK_KERNEL && work->kind != WORK_MARK)
            break;
        length += least(work->duration, TIMELINE_TURN_NS - length);
    }
    return length;
}

static void occupy_gpu(CUstream stream, const struct work *work)
{
    CUdevice device = stream->object.context->device;
    for (uint64_t remaining = work->duration; remaining > 0 && !device_is_lost(device);) {
        if (stream->credit == 0) {
            stream->credit = turn_length(work, remaining);
            stream->clock = timeline_book(device_gpu(device), stream->clock, stream->credit);
        }
        uint64_t step = least(remaining, stream->credit);
        uint64_t end = stream->clock += step;
        stream->credit -= step;
        remaining -= step;
        pthread_mutex_unlock(&driver.mutex);
        clock_sleep_until(end);
        pthread_mutex_lock(&driver.mutex);
    }
}

/* Seeds the range with the pattern, then doubles what is there. */
static void fill(char *to, size_t size, uint32_t pattern)
{
    size_t done = least(size, sizeof pattern);
    memcpy(to, &pattern, done);
    for (; done < size; done *= 2)
        memcpy(to + done, to, least(done, size - done));
}

static void call(const struct work *work, CUresult status)
{
    driver_in_callback = true;
    if (work->call.callback)
        work->call.callback(work->call.handle, status, work->call.data);
    else if (status == CUDA_SUCCESS)
        work->call.function(work->call.data);
    driver_in_callback = false;
}

static void occupy_host(CUstream stream, const struct work *work)
{
    CUresult status = stream->object.context->fault;
    uint64_t end = clock_now() + work->duration;
    pthread_mutex_unlock(&driver.mutex);
    if (work->kind == WORK_COPY)
        memmove(work->memory.to, work->memory.from, work->memory.size);
    else if (work->kind == WORK_FILL)
        fill(work->memory.to, work->memory.size, work->memory.pattern);
    else
        call(work, status);
    clock_sleep_until(end);
    pthread_mutex_lock(&driver.mutex);
    stream->clock = clock_now();
}

void perform(CUstream stream)
{
    const struct work *work = stream->head;
    stream->clock = clock_later(stream->clock, work->submitted_at);
    switch (work->kind) {
    case WORK_MARK:
        break;
    case WORK_WAIT:
        work_wait(work->awaited);
        stream->clock = clock_later(stream->clock, work->awaited->finished_at);
        break;
    case WORK_KERNEL:
        occupy_gpu(stream, work);
        break;
    case WORK_COPY:
    case WORK_FILL:
    case WORK_CALL:
        occupy_host(stream, work);
        break;
    }
}
