/* Which devices may touch memory that belongs to no context. */
#pragma once

#include "driver/driver.h"

/* A bit for each device. */
struct access {
    uint64_t readers;
    uint64_t writers;
};

static inline CUresult access_check(const CUmemAccessDesc *wish)
{
    REQUIRE(wish->flags == CU_MEM_ACCESS_FLAGS_PROT_NONE ||
            wish->flags == CU_MEM_ACCESS_FLAGS_PROT_READ ||
            wish->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
    return device_check_placement(wish->location, CU_MEM_HANDLE_TYPE_NONE);
}

static inline void access_set(struct access *access, const CUmemAccessDesc *wish)
{
    uint64_t bit = UINT64_C(1) << wish->location.id;
    bool writes = wish->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    access->readers = (access->readers & ~bit) | (wish->flags ? bit : 0);
    access->writers = (access->writers & ~bit) | (writes ? bit : 0);
}

/* Checks and applies a list of access descriptors, which may name only devices. */
static inline CUresult access_grant(struct access *access, const CUmemAccessDesc *wishes,
                                    size_t count)
{
    REQUIRE(wishes || count == 0);
    for (size_t i = 0; i < count; i++) {
        TRY(access_check(&wishes[i]));
        REQUIRE(wishes[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE);
        access_set(access, &wishes[i]);
    }
    return CUDA_SUCCESS;
}

static inline CUmemAccess_flags access_get(const struct access *access, CUdevice device)
{
    if (access->writers >> device & 1)
        return CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return access->readers >> device & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READ
                                         : CU_MEM_ACCESS_FLAGS_PROT_NONE;
}
