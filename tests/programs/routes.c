/* Reaches the driver by one route, and tries to make a context on every GPU in every way.
 *
 *     routes link | dlsym | resolver | resolver2 | resolved-resolver [open]
 *
 * Prints the number of GPUs that it sees, then each result. With `open` it has a libaga handle. */
#include <aga.h>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *route;

static void *from_library(const char *symbol)
{
    static void *driver;

    if (!driver)
        driver = dlopen("libcuda.so.1", RTLD_NOW);
    return dlsym(strcmp(route, "link") == 0 ? RTLD_DEFAULT : driver, symbol);
}

static void *find(const char *symbol, const char *name, int version)
{
    PFN_cuGetProcAddress_v11030 first =
        (PFN_cuGetProcAddress_v11030)from_library("cuGetProcAddress");
    PFN_cuGetProcAddress_v12000 second =
        (PFN_cuGetProcAddress_v12000)from_library("cuGetProcAddress_v2");
    void *function = NULL;

    if (strcmp(route, "resolved-resolver") == 0)
        second("cuGetProcAddress", (void **)&second, 13000, 0, NULL);
    if (strcmp(route, "resolver") == 0)
        first(name, &function, version, 0);
    else if (strstr(route, "resolver"))
        second(name, &function, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL);
    else
        function = from_library(symbol);
    if (!function)
        abort();
    return function;
}

#define FIND(symbol, name, since, version) ((PFN_##name##_v##since)find(#symbol, #name, version))

int main(int argc, char **argv)
{
    CUcontext context;
    int count = 0;
    aga_t *aga = NULL;

    route = argv[1];
    if (argc > 2 && aga_open(&aga, NULL) < 0)
        return EXIT_FAILURE;
    FIND(cuInit, cuInit, 2000, 13000)(0);
    cuDeviceGetCount(&count);
    printf("%d", count);
    for (CUdevice gpu = 0; gpu < count; gpu++) {
        printf(" %d", FIND(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000,
                           13000)(&context, gpu));
        printf(" %d", FIND(cuCtxCreate_v2, cuCtxCreate, 3020, 11030)(&context, 0, gpu));
        printf(" %d", FIND(cuCtxCreate_v3, cuCtxCreate, 11040, 12000)(&context, NULL, 0, 0, gpu));
        printf(" %d", FIND(cuCtxCreate_v4, cuCtxCreate, 12050, 13000)(&context, NULL, 0, gpu));
    }
    printf("\n");
    aga_close(aga);
    return EXIT_SUCCESS;
}
