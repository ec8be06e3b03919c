/* The allocations that the driver makes for a context: linear memory, managed memory and arrays. */
#pragma once

#include "preload/memory/blocks.h"

/* Charges the current context's device, and fills in `block` except for its start. Hold the
 * account's lock from this call until allocations_end(). */
CUresult allocations_begin(struct block *block, enum charge kind, uint64_t bytes);

/* Keeps the charge if the driver's `result` is good, and passes that through. */
CUresult allocations_end(struct block *block, CUresult result, uint64_t start);

/* Calls `release` for the allocation at `start`. No lock is held, since it may wait for work. */
CUresult allocations_free(uint64_t start, CUresult (*release)(uint64_t start));

/* Needs the lock. */
void allocations_end_context(CUcontext context);
