#include "doctor/test_process/calls.h"

#include <dlfcn.h>

struct driver driver;
bool calls_unavailable;

static CUresult missing(void)
{
    calls_unavailable = true;
    return CUDA_ERROR_NOT_FOUND;
}

static void *look_up(const char *symbol)
{
    static void *library;

    if (!library)
        library = dlopen("libcuda.so.1", RTLD_NOW);
    return library ? dlsym(library, symbol) : NULL;
}

bool calls_has(const char *symbol)
{
    return look_up(symbol) != NULL;
}

void *calls_find(const char *symbol)
{
    void *function = look_up(symbol);

    return function ? function : (void *)missing;
}
