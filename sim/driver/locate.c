/* Lending device memory to the CPU. */
#include "driver/locate.h"

#include <stdlib.h>

#include "driver/context.h"
#include "driver/region.h"
#include "machine/timeline.h"

struct lease {
    CUstream stream;
    uint64_t begun; /* an id */
    uint64_t start; /* a time */
    uint64_t count;
    struct range ranges[];
};

static char *reach(CUcontext context, struct range range, uint64_t before)
{
    char *bytes = region_reach(context, range.address, range.size, USE_READ, before);
    if (!bytes)
        context_set_illegal_address(context);
    return bytes;
}

static void end_lease(struct lease *lease)
{
    pthread_mutex_lock(&driver.mutex);
    for (uint64_t i = 0; i < lease->count; i++)
        reach(lease->stream->object.context, lease->ranges[i], lease->begun);
    timeline_fill(device_gpu(lease->stream->object.context->device), lease->start);
    queue_end_lease(lease->stream);
    pthread_mutex_unlock(&driver.mutex);
    free(lease);
}

static CUresult begin_lease(CUcontext context, const struct range *ranges, uint64_t count,
                            struct lease_handle *lease_handle)
{
    struct lease *lease = malloc(sizeof *lease + count * sizeof *ranges);
    CUstream stream = lease ? queue_begin_lease(context) : NULL;
    if (!stream) {
        free(lease);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *lease = (struct lease){
        .stream = stream, .begun = driver_next_id(), .start = clock_now(), .count = count};
    for (uint64_t i = 0; i < count; i++)
        lease->ranges[i] = ranges[i];
    *lease_handle = (struct lease_handle){end_lease, lease};
    return CUDA_SUCCESS;
}

CUresult locate(CUstream stream, struct range *ranges, uint64_t count,
                struct lease_handle *lease_handle)
{
    CUcontext context = stream->object.context;
    REQUIRE((ranges || count == 0) && count <= UINT32_MAX);
    TRY(queue_submit(stream, &(struct work){.kind = WORK_KERNEL}, SUBMIT_AND_WAIT));
    if (lease_handle)
        TRY(begin_lease(context, ranges, count, lease_handle));
    for (uint64_t i = 0; i < count; i++)
        ranges[i].address = (uintptr_t)reach(context, ranges[i], UINT64_MAX);
    return context->fault;
}
