#include "doctor/subject/subject.h"

#include <dlfcn.h>

struct driver driver;
bool subject_lacks;

static CUresult missing(void)
{
    subject_lacks = true;
    return CUDA_ERROR_NOT_FOUND;
}

static void *look_up(const char *symbol)
{
    static void *library;

    if (!library)
        library = dlopen("libcuda.so.1", RTLD_NOW);
    return library ? dlsym(library, symbol) : NULL;
}

bool subject_has(const char *symbol)
{
    return look_up(symbol) != NULL;
}

void *subject_find(const char *symbol)
{
    void *function = look_up(symbol);

    return function ? function : (void *)missing;
}
