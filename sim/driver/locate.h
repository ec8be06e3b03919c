/* The kernels that let the CPU stand in for a GPU. */
#ifndef SIM_DRIVER_LOCATE_H
#define SIM_DRIVER_LOCATE_H

#include "driver/queue.h"

struct range {
    uint64_t address;
    uint64_t size;
};

struct lease;

/* The caller must call end(lease). That is no entry point, so an interposer cannot hold it back. */
struct lease_handle {
    void (*end)(struct lease *lease);
    struct lease *lease;
};

/*
 * Waits for the stream, then replaces the address of each range by that of its bytes, for the
 * caller to compute on. A range that a real kernel could not touch is an illegal address. Given a
 * lease_handle, it keeps the context busy until the caller has finished, and the ranges must last
 * that long.
 */
CUresult locate(CUstream stream, struct range *ranges, uint64_t count,
                struct lease_handle *lease_handle);

#endif
