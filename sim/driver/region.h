/* Regions: the ranges of addresses that the driver knows, on a device or pinned in the host. */
#ifndef SIM_DRIVER_REGION_H
#define SIM_DRIVER_REGION_H

#include "driver/object.h"

enum region_type {
    REGION_DEVICE,
    REGION_HOST,       /* from cuMemHostAlloc */
    REGION_REGISTERED, /* the program's own memory */
};

struct region {
    struct object object;
    enum region_type type;
    char *data; /* where the CPU finds the bytes */
    uint64_t id;
    unsigned flags;
    unsigned references; /* its record, and each queued copy or fill */
    void *mapping;       /* unmapped with the last reference */
    size_t mapping_size;
};

CUresult region_allocate(CUcontext context, enum region_type type, size_t size,
                         struct region **region);
CUresult region_register(CUcontext context, void *memory, size_t size, struct region **region);

/* Both accept NULL. */
void region_hold(struct region *region);
void region_drop(struct region *region);

static inline struct region *region_at(uintptr_t address)
{
    return object_find_region(address, 1);
}

/* Returns the data for a range that starts in the region, or NULL if it runs past the end. */
char *region_data(const struct region *region, uintptr_t address, size_t size);

#endif
