#include "preload/real.h"

#include <dlfcn.h>
#include <stdatomic.h>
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

void *real_symbol(const char *symbol, bool load)
{
    static void *_Atomic driver;

    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_NOW | (load ? 0 : RTLD_NOLOAD));
    return driver ? real_dlsym()(driver, symbol) : NULL;
}
