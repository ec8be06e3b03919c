/* The kernels that let the CPU stand in for a GPU. */
#pragma once

#include "driver/queue.h"

struct range {
    uint64_t address;
    uint64_t size;
};

struct lease;

/* The caller must call end(lease). That is not a driver entry point, so no interposer can delay
 * it. */
struct lease_handle {
    void (*end)(struct lease *lease);
    struct lease *lease;
};

/* Waits for the stream, then replaces the address of each range by that of its bytes, for the
 * caller to compute on. A range that a real kernel could not touch is an illegal address. With a
 * lease handle, the context stays busy until the caller ends the lease, and the ranges must last
 * that long. */
CUresult locate(CUstream stream, struct range *ranges, uint64_t count,
                struct lease_handle *lease_handle);
