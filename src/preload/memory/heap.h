/* The heap, which stands in for cuMemAlloc() in a job that swaps. A large block is a chunk of its
 * own, and small ones are packed into slabs. */
#pragma once

#include "preload/memory/blocks.h"

#define HEAP_ALIGNMENT 512 /* what the driver gives, and textures need */

/* Whether this process allocates on the heap in the current context. */
bool heap_is_in_use(void);

/* The caller must hold the residency lock. */
CUresult heap_allocate(CUdeviceptr *pointer, size_t size);

/* Whether the address is in a block of the heap. If so, copies the block's record. */
bool heap_find(CUdeviceptr address, struct block *block);

/* Waits for the work of the block's context first, as programs expect of cuMemFree(). */
CUresult heap_free(const struct block *block);

/* Needs the account's lock. */
void heap_end_context(CUcontext context);
