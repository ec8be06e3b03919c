/* Records of what the program was given, found by address or by handle. */
#pragma once

#include <sys/queue.h>

#include "preload/memory/account.h"

struct block {
    uint64_t start; /* an address, or a handle */
    uint64_t size;  /* 1 for a handle */

    CUdevice device;
    CUcontext context; /* the block is freed with this context, if there is one */
    enum charge kind;
    uint64_t charged;

    union {
        struct chunk *chunk;    /* of the heap, that holds it */
        struct block *physical; /* that a mapping refers to */
        struct {
            unsigned handles;
            unsigned mappings;
        } references; /* to a physical allocation */
        struct {
            uint64_t need;
            uint64_t had; /* what graphs had after its last upload; UINT64_MAX before the first */
        } graph;
    };
    LIST_ENTRY(block) link;
};

struct blocks {
    void *tree;
    LIST_HEAD(, block) list;
};

/* Stores a copy, and returns it. NULL means that the host is out of memory. */
struct block *blocks_add(struct blocks *blocks, struct block block);
void blocks_remove(struct blocks *blocks, struct block *block);

/* Any block that overlaps the range, or NULL. */
struct block *blocks_within(const struct blocks *blocks, uint64_t start, uint64_t size);
struct block *blocks_at(const struct blocks *blocks, uint64_t start);

/* Calls `release` for each of a context's blocks, which must remove it. */
void blocks_sweep(struct blocks *blocks, CUcontext context, void (*release)(struct block *));
