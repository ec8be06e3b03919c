#include "preload/real.h"

#include <dlfcn.h>
#include <nvml.h>
#include <stdlib.h>

#include "common/array.h"

/* This can run before any constructor, and inside another library's malloc(). */
dlsym_function *real_dlsym(void)
{
    static const char *const versions[] = {"GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17"};
    static void *_Atomic found;

    for (size_t i = 0; !found && i < COUNT_OF(versions); i++)
        found = dlvsym(RTLD_NEXT, "dlsym", versions[i]);
    if (!found)
        abort();
    return (dlsym_function *)found;
}

static bool is_of_nvml(const char *symbol)
{
    return symbol[0] == 'n';
}

void *real_symbol(const char *symbol, bool load)
{
    static const char *const names[] = {"libcuda.so.1", "libnvidia-ml.so.1"};
    static void *_Atomic libraries[COUNT_OF(names)];
    int which = is_of_nvml(symbol);

    if (!libraries[which])
        libraries[which] = dlopen(names[which], RTLD_NOW | (load ? 0 : RTLD_NOLOAD));
    return libraries[which] ? real_dlsym()(libraries[which], symbol) : NULL;
}

static CUresult not_in_driver(void)
{
    return CUDA_ERROR_NOT_FOUND;
}

static nvmlReturn_t not_in_nvml(void)
{
    return NVML_ERROR_FUNCTION_NOT_FOUND;
}

void *real_look_up(void *_Atomic *kept, const char *symbol)
{
    void *function = real_symbol(symbol, true);

    if (!function)
        return is_of_nvml(symbol) ? (void *)not_in_nvml : (void *)not_in_driver;
    *kept = function;
    return function;
}
