/* The driver's functions that the interposer stands in front of.
 *
 * A program can reach one in three ways: by linking with the driver, through dlsym(), and through
 * cuGetProcAddress(). The first finds the wrapper because it is exported and preloaded, and the
 * other two are themselves wrapped. Each wrapper forwards to the export of its own name. */
#ifndef PRELOAD_HOOKS_H
#define PRELOAD_HOOKS_H

#include <stddef.h>

/* The name that the driver exports, then the name and the first version that cuGetProcAddress()
 * knows it by. Versions of one name go from the oldest to the newest. */
#define HOOKS(X)                                                \
    X(cuInit, cuInit, 2000)                                     \
    X(cuGetProcAddress, cuGetProcAddress, 11030)                \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000)             \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000) \
    X(cuCtxCreate, cuCtxCreate, 2000)                           \
    X(cuCtxCreate_v2, cuCtxCreate, 3020)                        \
    X(cuCtxCreate_v3, cuCtxCreate, 11040)                       \
    X(cuCtxCreate_v4, cuCtxCreate, 12050)                       \
    X(cuGreenCtxCreate, cuGreenCtxCreate, 12040)

struct hook {
    const char *symbol;
    const char *name;
    int since;
    void (*wrapper)(void);
};

/* These return NULL for a function that is not wrapped. */
const struct hook *hooks_find_symbol(const char *symbol);
const struct hook *hooks_find_version(const char *name, int version);

#endif
