/* The memory that cuMemCreate makes. It belongs to no context, and has no address of its own. */
#pragma once

#include "driver/object.h"

struct physical {
    struct object object;
    CUmemAllocationProp properties;
    size_t size;
    unsigned handles; /* the program's references */
    unsigned mappings;
    bool charged;
    int file;    /* holds the pages once they are shared, and is -1 before */
    char *pages; /* where they are until then, or NULL if they were never mapped */
};

/* Returns the memory if the program still has a reference to it, or NULL. */
struct physical *physical_find(CUmemGenericAllocationHandle handle);

/* Makes its pages appear at `at`, and takes them away again. */
CUresult physical_map(struct physical *memory, char *at);
void physical_unmap(struct physical *memory, char *at);
