/* Filling a table of functions from a vendor library, which is loaded at run time so that AGA
 * installs and starts on a machine without it. */
#pragma once

#include <stddef.h>

#include "common/problem.h"

/* For a list of functions written as an X macro. The vendor's header gives each its type. */
#define SYMBOL_MEMBER(name) __typeof__(name) *(name);

struct symbol {
    const char *name;
    size_t offset; /* of the function's pointer in the table */
};

/* The library stays loaded. */
int symbols_load(const char *library, const struct symbol *symbols, size_t count, void *table,
                 struct problem *problem);
