/* The accounts of pools. */
#include "driver/pool.h"

#include <stdlib.h>

#include "driver/pages.h"

#define LARGEST_CHUNK (16 * GRANULE)

static CUmemoryPool pools;

static bool is_on_device(CUmemoryPool pool)
{
    return pool->properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE;
}

static uint64_t whole_chunks(uint64_t size)
{
    size_t eighth = round_up(driver.machine.state->gpu_memory / 8, GRANULE);
    return round_up(size, eighth < LARGEST_CHUNK ? eighth : LARGEST_CHUNK);
}

static void raise_gauge(struct gauge *gauge, uint64_t by)
{
    gauge->now += by;
    if (gauge->high < gauge->now)
        gauge->high = gauge->now;
}

static void dispose(struct object *object)
{
    CUmemoryPool *link = &pools;
    while (&(*link)->object != object)
        link = &(*link)->next;
    *link = (*link)->next;
    free(object);
}

CUresult pool_new(const CUmemPoolProps *properties, CUmemoryPool *pool)
{
    if (properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED || properties->handleTypes)
        return CUDA_ERROR_NOT_SUPPORTED;
    REQUIRE(properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    TRY(device_check_placement(properties->location, properties->handleTypes));
    CUmemoryPool made = object_new(sizeof *made, OBJECT_POOL, NULL, dispose);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->properties = *properties;
    for (size_t i = 0; i < sizeof made->reuse / sizeof *made->reuse; i++)
        made->reuse[i] = 1;
    if (is_on_device(made))
        access_set(&made->access,
                   &(CUmemAccessDesc){properties->location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    made->next = pools;
    *pool = pools = made;
    return CUDA_SUCCESS;
}

CUresult pool_check(CUmemoryPool pool)
{
    REQUIRE(object_find(pool, OBJECT_POOL) && !pool->destroyed);
    return CUDA_SUCCESS;
}

void pool_destroy(CUmemoryPool pool)
{
    pool->destroyed = true;
    if (pool->used.now + pool->leaving > 0)
        return;
    pool_trim(pool, 0);
    object_destroy(&pool->object);
}

CUresult pool_built_in(CUdevice device, uint64_t threshold, CUmemoryPool *pool)
{
    if (*pool)
        return CUDA_SUCCESS;
    TRY(pool_new(&(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location = location_of(device)},
                 pool));
    (*pool)->built_in = true;
    (*pool)->threshold = threshold;
    return CUDA_SUCCESS;
}

CUresult pool_current(CUdevice device, CUmemoryPool *pool)
{
    struct device *state = &driver.devices[device];
    TRY(pool_built_in(device, 0, &state->default_pool));
    *pool = state->chosen_pool ? state->chosen_pool : state->default_pool;
    return CUDA_SUCCESS;
}

CUresult pool_make_room(CUmemoryPool pool, size_t size)
{
    uint64_t needed = whole_chunks(pool->used.now + size);
    uint64_t limit = pool->properties.maxSize;
    if (needed <= pool->reserved.now)
        return CUDA_SUCCESS;
    if (limit > 0 && needed > whole_chunks(limit))
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (is_on_device(pool))
        TRY(device_charge(pool->properties.location.id, needed - pool->reserved.now));
    raise_gauge(&pool->reserved, needed - pool->reserved.now);
    return CUDA_SUCCESS;
}

void pool_trim(CUmemoryPool pool, uint64_t keep)
{
    uint64_t held = pool->used.now + pool->leaving;
    if (keep >= pool->reserved.now || held >= pool->reserved.now)
        return;
    uint64_t kept = whole_chunks(held > keep ? held : keep);
    if (is_on_device(pool))
        device_refund(pool->properties.location.id, pool->reserved.now - kept);
    pool->reserved.now = kept;
}

void pool_trim_all(void)
{
    for (CUmemoryPool pool = pools; pool; pool = pool->next)
        pool_trim(pool, pool->threshold);
}

CUresult pool_name(CUmemoryPool pool, enum region_type type, size_t size, struct region **region)
{
    TRY(region_allocate(type, NULL, pool->properties.location, size, region));
    (*region)->pool = pool;
    (*region)->owners = 1;
    if (!is_on_device(pool))
        (*region)->host_access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
}

void pool_disown(struct region *region)
{
    if (--region->owners == 0)
        object_destroy(&region->object);
}

static CUresult in_order(CUstream stream, const struct work *work)
{
    if (stream)
        return queue_submit(stream, work, SUBMIT_ASYNC);
    work->step.act(work);
    return CUDA_SUCCESS;
}

static void arrive(const struct work *work)
{
    work->step.region->access = work->step.access;
}

CUresult pool_allocate(struct region *region, struct access access, CUstream stream)
{
    TRY(pool_make_room(region->pool, region->object.size));
    raise_gauge(&region->pool->used, region->object.size);
    region->allocated = true;
    region->owners++;
    return in_order(stream, &(struct work){.kind = WORK_STEP, .step = {arrive, region, access}});
}

static void leave(const struct work *work)
{
    struct region *region = work->step.region;
    CUmemoryPool pool = region->pool;
    pool->leaving -= region->object.size;
    region->access = (struct access){0};
    pool_disown(region);
    if (pool->destroyed)
        pool_destroy(pool);
}

CUresult pool_free(struct region *region, CUstream stream)
{
    REQUIRE(region && region->allocated);
    region->allocated = false;
    region->pool->used.now -= region->object.size;
    region->pool->leaving += region->object.size;
    return in_order(stream, &(struct work){.kind = WORK_STEP, .step = {leave, region, {0}}});
}

struct region *pool_region(CUdeviceptr address)
{
    struct region *region = region_at(address);
    return region && region->pool && region->object.start == address ? region : NULL;
}
