/* The entry points for pools, and for allocating in a stream's order. */
#include "driver/capture.h"
#include "driver/context.h"
#include "driver/pool.h"
#include "driver/stream.h"

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *poolProps)
{
    DRIVER_ENTER();
    REQUIRE(pool && poolProps);
    return pool_new(poolProps, pool);
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    DRIVER_ENTER();
    TRY(pool_check(pool));
    REQUIRE(!pool->built_in);
    for (CUdevice device = 0; device < driver.device_count; device++)
        if (driver.devices[device].chosen_pool == pool)
            driver.devices[device].chosen_pool = NULL;
    pool_destroy(pool);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t minBytesToKeep)
{
    DRIVER_ENTER();
    TRY(pool_check(pool));
    pool_trim(pool, minBytesToKeep);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool_out, CUdevice dev)
{
    DRIVER_ENTER();
    REQUIRE(pool_out);
    TRY(device_check(dev));
    TRY(pool_built_in(dev, 0, &driver.devices[dev].default_pool));
    *pool_out = driver.devices[dev].default_pool;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice dev)
{
    DRIVER_ENTER();
    REQUIRE(pool);
    TRY(device_check(dev));
    return pool_current(dev, pool);
}

CUresult cuDeviceSetMemPool(CUdevice dev, CUmemoryPool pool)
{
    DRIVER_ENTER();
    TRY(device_check(dev));
    TRY(pool_check(pool));
    CUmemLocation location = pool->properties.location;
    REQUIRE(location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == dev);
    driver.devices[dev].chosen_pool = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    DRIVER_ENTER();
    TRY(pool_check(pool));
    REQUIRE(value);
    switch (attr) {
    case CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC:
    case CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES:
        return ANSWER(value, int, pool->reuse[attr]);
    case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD:
        return ANSWER(value, uint64_t, pool->threshold);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT:
        return ANSWER(value, uint64_t, pool->reserved.now);
    case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH:
        return ANSWER(value, uint64_t, pool->reserved.high);
    case CU_MEMPOOL_ATTR_USED_MEM_CURRENT:
        return ANSWER(value, uint64_t, pool->used.now);
    case CU_MEMPOOL_ATTR_USED_MEM_HIGH:
        return ANSWER(value, uint64_t, pool->used.high);
    case CU_MEMPOOL_ATTR_ALLOCATION_TYPE:
        return ANSWER(value, CUmemAllocationType, pool->properties.allocType);
    case CU_MEMPOOL_ATTR_LOCATION_ID:
        return ANSWER(value, int, pool->properties.location.id);
    case CU_MEMPOOL_ATTR_LOCATION_TYPE:
        return ANSWER(value, CUmemLocationType, pool->properties.location.type);
    case CU_MEMPOOL_ATTR_MAX_POOL_SIZE:
        return ANSWER(value, uint64_t, pool->properties.maxSize);
    case CU_MEMPOOL_ATTR_EXPORT_HANDLE_TYPES:
    case CU_MEMPOOL_ATTR_HW_DECOMPRESS_ENABLED:
        return ANSWER(value, int, 0);
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attr, void *value)
{
    DRIVER_ENTER();
    TRY(pool_check(pool));
    REQUIRE(value && attr > 0);
    if (attr < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->reuse[attr] = *(int *)value;
    else if (attr == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(cuuint64_t *)value;
    else if (attr == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && *(cuuint64_t *)value == 0)
        pool->reserved.high = pool->reserved.now;
    else if (attr == CU_MEMPOOL_ATTR_USED_MEM_HIGH && *(cuuint64_t *)value == 0)
        pool->used.high = pool->used.now;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static struct region *region_after(uintptr_t address)
{
    return object_find_region(address, UINTPTR_MAX - address);
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *map, size_t count)
{
    DRIVER_ENTER();
    TRY(pool_check(pool));
    TRY(access_grant(&pool->access, map, count));
    for (struct region *region = region_after(0); region;
         region = region_after(region->object.start + region->object.size))
        if (region->pool == pool)
            region->access = pool->access;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool memPool, CUmemLocation *location)
{
    DRIVER_ENTER();
    TRY(pool_check(memPool));
    REQUIRE(flags && location && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
    TRY(device_check(location->id));
    *flags = access_get(&memPool->access, location->id);
    return CUDA_SUCCESS;
}

static CUresult capture_allocation(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                   CUstream stream)
{
    struct action action;
    TRY(action_allocate(&pool->properties, pool->access, size, &action));
    CUresult result = capture_action(stream, &action);
    if (result == CUDA_SUCCESS)
        *address = action.region->object.start;
    pool_disown(action.region);
    return result;
}

static CUresult allocate_from(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
    struct region *region;
    TRY(stream_resolve_for_work(&stream));
    TRY(pool_check(pool));
    REQUIRE(address);
    *address = 0;
    if (size == 0)
        return CUDA_SUCCESS;
    if (stream->branch)
        return capture_allocation(address, size, pool, stream);
    TRY(capture_check_unsafe());
    TRY(pool_name(pool, REGION_POOLED, size, &region));
    CUresult result = pool_allocate(region, pool->access, NULL);
    if (result == CUDA_SUCCESS)
        *address = region->object.start;
    pool_disown(region);
    return result;
}

static CUresult allocate(CUdeviceptr *address, size_t size, CUstream stream)
{
    CUmemoryPool pool;
    TRY(stream_resolve(&stream));
    TRY(pool_current(stream->object.context->device, &pool));
    return allocate_from(address, size, pool, stream);
}

static CUresult release(CUdeviceptr address, CUstream stream)
{
    struct action action;
    TRY(stream_resolve_for_work(&stream));
    if (address == 0)
        return CUDA_SUCCESS;
    if (stream->branch) {
        TRY(action_free(address, &action));
        return capture_action(stream, &action);
    }
    TRY(capture_check_unsafe());
    struct region *region = region_at(address);
    if (!region || region->type != REGION_DEVICE)
        return pool_free(pool_region(address), stream);
    /* Memory from cuMemAlloc may be freed this way too. */
    TRY(queue_submit(stream, &(struct work){.kind = WORK_MARK}, SUBMIT_AND_WAIT));
    REQUIRE(region == region_at(address) && region->object.start == address);
    object_destroy(&region->object);
    return CUDA_SUCCESS;
}

BOTH_FLAVOURS(cuMemAllocAsync, _ptsz, (CUdeviceptr * dptr, size_t size, CUstream stream),
              allocate(dptr, size, STREAM(stream)))
BOTH_FLAVOURS(cuMemAllocFromPoolAsync, _ptsz,
              (CUdeviceptr * dptr, size_t size, CUmemoryPool pool, CUstream stream),
              allocate_from(dptr, size, pool, STREAM(stream)))
BOTH_FLAVOURS(cuMemFreeAsync, _ptsz, (CUdeviceptr dptr, CUstream stream),
              release(dptr, STREAM(stream)))
