/* What the interposer hides: glibc's dlsym(), and the driver's own functions. */
#ifndef PRELOAD_REAL_H
#define PRELOAD_REAL_H

#include <stdbool.h>

typedef void *dlsym_function(void *handle, const char *symbol);

dlsym_function *real_dlsym(void);

/* Returns NULL if the driver lacks the symbol, or is not loaded and `load` is false. */
void *real_symbol(const char *symbol, bool load);

/* Calls the driver's own function, or gives CUDA_ERROR_NOT_FOUND if there is none. None of them is
 * on a hot path, so each is looked up every time. */
#define REAL(function, ...)                                                    \
    (real_symbol(#function, true)                                              \
         ? ((__typeof__(function) *)real_symbol(#function, true))(__VA_ARGS__) \
         : CUDA_ERROR_NOT_FOUND)

#endif
