/* Pools. A pool only keeps accounts: it is charged in chunks for what its allocations need, and
 * each allocation has its own pages. So a pool never fragments. */
#pragma once

#include "driver/queue.h"
#include "driver/region.h"

struct gauge {
    uint64_t now;
    uint64_t high;
};

struct CUmemPoolHandle_st {
    struct object object;
    CUmemoryPool next; /* in the process */
    CUmemPoolProps properties;
    struct access access;
    bool built_in;
    bool destroyed;                               /* it lasts until its allocations are gone */
    int reuse[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD]; /* remembered, and changing nothing */
    uint64_t threshold;
    struct gauge reserved;
    struct gauge used;
    uint64_t leaving; /* freed by work that is still queued */
};

CUresult pool_new(const CUmemPoolProps *properties, CUmemoryPool *pool);
CUresult pool_check(CUmemoryPool pool);
void pool_destroy(CUmemoryPool pool);

/* Makes a device's own pool if `*pool` is still NULL. */
CUresult pool_built_in(CUdevice device, uint64_t threshold, CUmemoryPool *pool);

/* The pool that a device's cuMemAllocAsync uses. */
CUresult pool_current(CUdevice device, CUmemoryPool *pool);

/* Grows the pool until it has that much unused. */
CUresult pool_make_room(CUmemoryPool pool, size_t size);
void pool_trim(CUmemoryPool pool, uint64_t keep);

/* Trims every pool to its threshold, as a synchronisation does. */
void pool_trim_all(void);

/* Gives an address in the pool with no memory behind it. The caller is its one owner. */
CUresult pool_name(CUmemoryPool pool, enum region_type type, size_t size, struct region **region);
void pool_disown(struct region *region);

/* These act in the stream's order, or at once if it is NULL. */
CUresult pool_allocate(struct region *region, struct access access, CUstream stream);
CUresult pool_free(struct region *region, CUstream stream);

/* Returns the region of a pool or graph that starts there, or NULL. */
struct region *pool_region(CUdeviceptr address);
