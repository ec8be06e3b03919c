/*
 * Every function of nvml.h that no other file defines answers NOT_SUPPORTED, as a real GPU does
 * for features that it lacks. The header stays out, since these ignore their arguments.
 */
enum {
    NVML_ERROR_NOT_SUPPORTED = 3,
};

#define FUNCTION(name)                   \
    int name(void);                      \
    __attribute__((weak)) int name(void) \
    {                                    \
        return NVML_ERROR_NOT_SUPPORTED; \
    }
#include "nvml_functions.inc"
