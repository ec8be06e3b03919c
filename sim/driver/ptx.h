/* Reads just enough PTX to learn its kernels and variables. The kernels' bodies are skipped. */
#pragma once

#include "driver/driver.h"

struct ptx_kernel {
    const char *name; /* points into the text, and is not terminated */
    size_t name_length;
    unsigned parameters;
    unsigned wide_parameters; /* how many of them are 64-bit integers */
};

/* Checks the header and moves `*text` past it. */
CUresult ptx_begin(const char **text);

/* Moves `*text` past the next kernel. Returns NOT_FOUND at the end, or INVALID_PTX. */
CUresult ptx_next_kernel(const char **text, struct ptx_kernel *kernel);

/* The bytes of the .global variables that the text declares. */
uint64_t ptx_global_bytes(const char *text);
