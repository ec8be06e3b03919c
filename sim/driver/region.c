/*
 * The memory behind regions.
 *
 * A device allocation maps twice its size. The program gets the addresses of the first half, which
 * fault, and the bytes live in the second. Pages cost the host nothing until they are written.
 */
#include "driver/region.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver/context.h"
#include "driver/pages.h"

void region_hold(struct region *region)
{
    if (region)
        region->references++;
}

void region_drop(struct region *region)
{
    if (!region || --region->references > 0)
        return;
    if (region->mapping)
        munmap(region->mapping, region->mapping_size);
    if (region->file >= 0)
        close(region->file);
    free(region);
}

static void dispose(struct object *object)
{
    struct region *region = (struct region *)object;
    if (region->charged)
        device_refund(region->device, object->size);
    region_drop(region);
}

struct region *region_new(enum region_type type, CUcontext context, CUmemLocation location,
                          size_t size)
{
    struct region *region = malloc(sizeof *region);
    if (!region)
        return NULL;
    *region = (struct region){
        .object = {.kind = OBJECT_REGION, .size = size, .context = context, .dispose = dispose},
        .type = type,
        .on_device = location.type == CU_MEM_LOCATION_TYPE_DEVICE,
        .device = context ? context->device : 0,
        .id = driver_next_id(),
        .references = 1,
        .file = -1,
    };
    if (region->on_device)
        region->device = location.id;
    return region;
}

static CUresult map(struct region *region)
{
    size_t length = round_up(region->object.size, pages_size());
    size_t faulting = region->on_device ? length : 0;
    char *mapping = mmap(NULL, faulting + length, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region->mapping = mapping;
    region->mapping_size = faulting + length;
    region->object.start = (uintptr_t)mapping;
    region->data = mapping + faulting;
    if (mprotect(region->data, length, PROT_READ | PROT_WRITE) < 0 ||
        (faulting && madvise(region->data, length, MADV_DONTFORK) < 0))
        return CUDA_ERROR_OUT_OF_MEMORY;
    return CUDA_SUCCESS;
}

CUresult region_allocate(enum region_type type, CUcontext context, CUmemLocation location,
                         size_t size, struct region **region)
{
    struct region *made =
        size <= MACHINE_MAX_MEMORY ? region_new(type, context, location, size) : NULL;
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->charged = type == REGION_DEVICE && device_charge(made->device, size) == CUDA_SUCCESS;
    if ((type == REGION_DEVICE && !made->charged) || map(made) != CUDA_SUCCESS) {
        dispose(&made->object);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *region = made;
    return object_record(&made->object);
}

CUresult region_register(CUcontext context, void *memory, size_t size, struct region **region)
{
    const struct region *known = object_find_region((uintptr_t)memory, size);
    if (known)
        return known->type == REGION_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                                : CUDA_ERROR_INVALID_VALUE;
    struct region *made = region_new(REGION_REGISTERED, context, IN_HOST, size);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->object.start = (uintptr_t)memory;
    made->data = memory;
    *region = made;
    return object_record(&made->object);
}

bool region_allows(const struct region *region, CUcontext context, unsigned use)
{
    CUcontext owner = region->object.context;
    if (owner)
        return !region->on_device || use & USE_BY_COPY || owner == context ||
               context->peers >> region->device & 1;
    /* A copy may name a graph's memory before the graph has allocated it. */
    if (region->type == REGION_GRAPH && use & USE_LATER)
        return true;
    uint64_t devices = use & USE_WRITE ? region->access.writers : region->access.readers;
    if (devices >> context->device & 1)
        return true;
    CUmemAccess_flags needed =
        use & USE_WRITE ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ;
    return use & USE_BY_COPY &&
           (region->on_device ? devices >> region->device & 1 : region->host_access >= needed);
}

char *region_reach(CUcontext context, uintptr_t address, size_t size, unsigned use, uint64_t before)
{
    const struct region *first = region_at(address);
    for (const struct region *region = first; region;) {
        if (region->id > before || !region_allows(region, context, use))
            return NULL;
        uintptr_t end = region->object.start + region->object.size;
        if (size <= end - address)
            return first->data + (address - first->object.start);
        region = region_at(end);
        if (first->type != REGION_MAPPED || (region && region->type != REGION_MAPPED))
            return NULL;
    }
    return NULL;
}
