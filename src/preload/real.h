/* What the interposer hides: glibc's dlsym(), and NVIDIA's own functions. */
#pragma once

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef void *dlsym_function(void *handle, const char *symbol);

dlsym_function *real_dlsym(void);

/* Looks in the driver or in NVML, as the name says. Returns NULL if that lacks the symbol, or is
 * not loaded and `load` is false. */
void *real_symbol(const char *symbol, bool load);

/* For a missing function, returns a substitute that fails with the library's "not found". */
void *real_look_up(void *_Atomic *kept, const char *symbol);

static inline void *real_function(void *_Atomic *kept, const char *symbol)
{
    void *function = atomic_load_explicit(kept, memory_order_acquire);

    return function ? function : real_look_up(kept, symbol);
}

/* NVIDIA's function of that name, as in REAL(cuMemFree_v2)(pointer). */
#define REAL(name)                                            \
    (__extension__({                                          \
        static void *_Atomic real_kept;                       \
        (__typeof__(name) *)real_function(&real_kept, #name); \
    }))

/* Returns from the calling function if the call fails. */
#define TRY(call)                    \
    do {                             \
        CUresult failure = (call);   \
        if (failure != CUDA_SUCCESS) \
            return failure;          \
    } while (0)
