#include "preload/agent/transfer.h"

#include <poll.h>

#include "common/clock.h"
#include "common/text.h"
#include "preload/contexts.h"
#include "preload/locked.h"
#include "preload/memory/chunks.h"
#include "preload/residency.h"

#define DRAIN_MS 10000 /* work in flight may be waiting for a call that the closed lock blocks */
#define DRAIN_LOOK_NS 200000
#define RETRY_MS 100
#define UNTRIED_BYTES_PER_MS 4e6
/* Caps the effect of one copy, during which the process may have been stopped. */
#define MOST_SLOWING 4
#define WORTH_TIMING (UINT64_C(16) << 20)

enum direction {
    OUT,
    IN
};

static struct {
    CUdevice device;
    bool swapped_out;
    double bytes_per_ms[2];
} transfer = {.bytes_per_ms = {UNTRIED_BYTES_PER_MS, UNTRIED_BYTES_PER_MS}};

void transfer_begin(CUdevice device)
{
    transfer.device = device;
}

struct wire_message transfer_usage(void)
{
    LOCKED(account_lock);
    struct footprint footprint = account_footprint(transfer.device, !transfer.swapped_out);
    double bytes = (double)footprint.movable;

    return (struct wire_message){
        .type = WIRE_USAGE,
        .memory = footprint.movable,
        .fixed = footprint.fixed,
        .span =
            (uint64_t)(bytes / transfer.bytes_per_ms[OUT] + bytes / transfer.bytes_per_ms[IN]) / 2,
        .swapped_out = transfer.swapped_out,
    };
}

static bool is_empty_inside(void)
{
    return !residency.inside;
}

static CUresult await(bool (*condition)(void), int64_t deadline)
{
    while (!condition()) {
        if (clock_left(deadline) == 0)
            return CUDA_ERROR_NOT_READY;
        nanosleep(&(struct timespec){.tv_nsec = DRAIN_LOOK_NS}, NULL);
    }
    return CUDA_SUCCESS;
}

CUresult transfer_drain(void)
{
    int64_t deadline = clock_deadline(DRAIN_MS);

    TRY(await(is_empty_inside, deadline));
    if (!contexts_place_fence())
        return CUDA_ERROR_NOT_READY;
    return await(contexts_are_past_fence, deadline);
}

static void note_speed(enum direction direction, uint64_t bytes, int64_t took_ns)
{
    double least = transfer.bytes_per_ms[direction] / MOST_SLOWING;
    double speed = (double)bytes * 1e6 / (double)took_ns;

    transfer.bytes_per_ms[direction] = speed > least ? speed : least;
}

/* Needs the account's lock. */
static CUresult move(enum direction direction)
{
    uint64_t bytes = account_footprint(transfer.device, false).movable;
    int64_t began = clock_ns();

    TRY(direction == OUT ? chunks_swap_out() : chunks_restore());
    transfer.swapped_out = direction == OUT;
    if (bytes >= WORTH_TIMING)
        note_speed(direction, bytes, clock_ns() - began);
    return CUDA_SUCCESS;
}

CUresult transfer_out(const struct wire_message *command)
{
    LOCKED(account_lock);
    struct footprint footprint = account_footprint(transfer.device, true);

    if (footprint.movable > command->memory || footprint.fixed > command->fixed)
        return CUDA_ERROR_NOT_READY;
    return move(OUT);
}

static CUresult try_to_restore(void)
{
    LOCKED(account_lock);
    return move(IN);
}

CUresult transfer_in(void)
{
    CUresult result = CUDA_SUCCESS;

    for (int tries = 0; transfer.swapped_out; tries++) {
        result = try_to_restore();
        if (result != CUDA_ERROR_OUT_OF_MEMORY)
            break;
        if (tries == 1)
            text_say(
                "waiting for room to bring the job's memory back: something without a grant is "
                "using the GPU; 'gpu_assigner status' shows it");
        poll(NULL, 0, RETRY_MS);
    }
    if (result != CUDA_SUCCESS)
        text_say("cannot bring the job's memory back: the driver failed with error %d", result);
    return result;
}
