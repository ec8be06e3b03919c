/*
 * Every function of cuda.h that no other file defines answers NOT_SUPPORTED. That includes the
 * unsuffixed memory calls, which are the 32-bit interface. The header stays out, since these
 * ignore their arguments.
 */
enum {
    CUDA_ERROR_NOT_SUPPORTED = 801,
};

#define FUNCTION(name)                   \
    int name(void);                      \
    __attribute__((weak)) int name(void) \
    {                                    \
        return CUDA_ERROR_NOT_SUPPORTED; \
    }
#include "driver_functions.inc"
