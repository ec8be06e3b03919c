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
    free(region);
}

static void dispose(struct object *object)
{
    struct region *region = (struct region *)object;
    if (region->type == REGION_DEVICE)
        ledger_refund(context_account(object->context), object->size);
    region_drop(region);
}

static struct region *region_new(CUcontext context, enum region_type type, size_t size)
{
    struct region *region = malloc(sizeof *region);
    if (region)
        *region = (struct region){
            .object = {.kind = OBJECT_REGION, .size = size, .context = context, .dispose = dispose},
            .type = type,
            .id = driver_next_id(),
            .references = 1,
        };
    return region;
}

static CUresult map(struct region *region)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t length = (region->object.size + page - 1) / page * page;
    size_t faulting = region->type == REGION_DEVICE ? length : 0;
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

CUresult region_allocate(CUcontext context, enum region_type type, size_t size,
                         struct region **region)
{
    struct region *made = region_new(context, type, size);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (type == REGION_DEVICE && ledger_charge(context_account(context), size) != LEDGER_OK) {
        region_drop(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (map(made) != CUDA_SUCCESS || object_record(&made->object) != CUDA_SUCCESS) {
        dispose(&made->object);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *region = made;
    return CUDA_SUCCESS;
}

CUresult region_register(CUcontext context, void *memory, size_t size, struct region **region)
{
    const struct region *known = object_find_region((uintptr_t)memory, size);
    if (known)
        return known->type == REGION_REGISTERED ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                                                : CUDA_ERROR_INVALID_VALUE;
    struct region *made = region_new(context, REGION_REGISTERED, size);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    made->object.start = (uintptr_t)memory;
    made->data = memory;
    if (object_record(&made->object) != CUDA_SUCCESS) {
        region_drop(made);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *region = made;
    return CUDA_SUCCESS;
}

char *region_data(const struct region *region, uintptr_t address, size_t size)
{
    size_t offset = address - region->object.start;
    return size <= region->object.size - offset ? region->data + offset : NULL;
}
