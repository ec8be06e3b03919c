/*
 * Copies and fills.
 *
 * Whether the caller waits follows NVIDIA's "API synchronization behavior": it does if pageable
 * memory is involved, or any host memory in a call without a stream. All else is only queued.
 */
#include "driver/context.h"
#include "driver/region.h"
#include "driver/stream.h"
#include "machine/clock.h"

enum {
    ON_CARD_SPEEDUP = 32, /* a card's own memory against the link to the host */
};

enum side {
    HOST,
    DEVICE, /* which includes pinned memory, since the device can address it */
    EITHER,
};

struct end {
    uintptr_t address;
    enum side side;
};

#define ON(side, address) ((struct end){(uintptr_t)(address), side})

enum call {
    SYNCHRONOUS,
    ASYNCHRONOUS,
};

static bool is_on_device(const struct region *region)
{
    return region && region->type == REGION_DEVICE;
}

static CUresult locate(struct end end, size_t size, struct region **region, char **data)
{
    *region = region_at(end.address);
    REQUIRE(end.side != DEVICE || *region);
    REQUIRE(end.side != HOST || !is_on_device(*region));
    *data = *region ? region_data(*region, end.address, size) : (char *)end.address;
    REQUIRE(*data);
    return is_on_device(*region) ? context_check((*region)->object.context) : CUDA_SUCCESS;
}

static uint64_t duration(size_t size, const struct region *to, const struct region *from)
{
    double seconds = (double)size / (double)driver.machine.state->bandwidth;
    if (!is_on_device(to) && !is_on_device(from))
        return 0;
    if (is_on_device(to) && is_on_device(from) &&
        to->object.context->device == from->object.context->device)
        seconds /= ON_CARD_SPEEDUP;
    return (uint64_t)(seconds * NS_PER_S);
}

static CUresult copy(struct end to, struct end from, size_t size, CUstream stream, enum call call)
{
    struct work work = {.kind = WORK_COPY, .memory.size = size};
    struct region **regions = work.memory.regions;
    char *source;
    TRY(stream_resolve(&stream));
    if (size == 0)
        return CUDA_SUCCESS;
    TRY(locate(to, size, &regions[0], &work.memory.to));
    TRY(locate(from, size, &regions[1], &source));
    work.memory.from = source;
    work.duration = duration(size, regions[0], regions[1]);

    int device_ends = is_on_device(regions[0]) + is_on_device(regions[1]);
    bool pageable = !regions[0] || !regions[1];
    bool wait = pageable || device_ends == 0 || (device_ends == 1 && call == SYNCHRONOUS);
    return queue_submit(stream, &work, wait ? SUBMIT_AND_WAIT : SUBMIT_ASYNC);
}

/* Without a stream, a peer copy is ordered against all work of both contexts. */
static CUresult copy_peer(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                          CUcontext from_context, size_t size, CUstream stream, enum call call)
{
    TRY(context_check(to_context));
    TRY(context_check(from_context));
    if (call == SYNCHRONOUS) {
        queue_synchronize(to_context);
        queue_synchronize(from_context);
    }
    TRY(copy(ON(DEVICE, to), ON(DEVICE, from), size, stream, call));
    if (call == ASYNCHRONOUS)
        return CUDA_SUCCESS;
    TRY(stream_resolve(&stream));
    return queue_submit(stream, &(struct work){.kind = WORK_MARK}, SUBMIT_AND_WAIT);
}

static CUresult fill(CUdeviceptr to, uint32_t value, size_t width, size_t count, CUstream stream,
                     enum call call)
{
    static const uint32_t spread[] = {[1] = 0x01010101, [2] = 0x00010001, [4] = 1};
    struct work work = {.kind = WORK_FILL, .memory.pattern = value * spread[width]};
    struct region **region = &work.memory.regions[0];
    TRY(stream_resolve(&stream));
    if (count == 0)
        return CUDA_SUCCESS;
    REQUIRE(to % width == 0 && !__builtin_mul_overflow(width, count, &work.memory.size));
    TRY(locate(ON(DEVICE, to), work.memory.size, region, &work.memory.to));
    work.duration = duration(work.memory.size, *region, *region);
    bool wait = call == SYNCHRONOUS && !is_on_device(*region);
    return queue_submit(stream, &work, wait ? SUBMIT_AND_WAIT : SUBMIT_ASYNC);
}

/* Each of these defines four entry points: with and without a stream, in both flavours. */
#define COPY(name, async_name, to_side, to_type, from_side, from_type)                           \
    BOTH_FLAVOURS(name, _ptds, (to_type to, from_type from, size_t size),                        \
                  copy(ON(to_side, to), ON(from_side, from), size, null_stream, SYNCHRONOUS))    \
    BOTH_FLAVOURS(async_name, _ptsz, (to_type to, from_type from, size_t size, CUstream stream), \
                  copy(ON(to_side, to), ON(from_side, from), size, STREAM(stream), ASYNCHRONOUS))

#define FILL(name, async_name, type)                                                              \
    BOTH_FLAVOURS(name, _ptds, (CUdeviceptr to, type value, size_t count),                        \
                  fill(to, value, sizeof value, count, null_stream, SYNCHRONOUS))                 \
    BOTH_FLAVOURS(async_name, _ptsz, (CUdeviceptr to, type value, size_t count, CUstream stream), \
                  fill(to, value, sizeof value, count, STREAM(stream), ASYNCHRONOUS))

COPY(cuMemcpy, cuMemcpyAsync, EITHER, CUdeviceptr, EITHER, CUdeviceptr)
COPY(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, DEVICE, CUdeviceptr, HOST, const void *)
COPY(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, HOST, void *, DEVICE, CUdeviceptr)
COPY(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, DEVICE, CUdeviceptr, DEVICE, CUdeviceptr)

FILL(cuMemsetD8_v2, cuMemsetD8Async, unsigned char)
FILL(cuMemsetD16_v2, cuMemsetD16Async, unsigned short)
FILL(cuMemsetD32_v2, cuMemsetD32Async, unsigned int)

BOTH_FLAVOURS(cuMemcpyPeer, _ptds,
              (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
               size_t size),
              copy_peer(to, to_context, from, from_context, size, null_stream, SYNCHRONOUS))
BOTH_FLAVOURS(cuMemcpyPeerAsync, _ptsz,
              (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
               size_t size, CUstream stream),
              copy_peer(to, to_context, from, from_context, size, STREAM(stream), ASYNCHRONOUS))
