/* Reaches the driver by one route, and tries to make a context on every GPU in every way.
 *
 *     routes link | dlsym | resolver | resolver2 | resolved-resolver [open | spend]
 *
 * Prints the number of GPUs that it sees, then each result. With `open` it has a libaga handle.
 * With `spend` it prints the size of GPU 0 instead, and the results of asking for all of that. */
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

static int spend(void)
{
    CUmemAllocationProp mapped = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr pointer;
    CUcontext context;
    size_t size = 0;

    FIND(cuInit, cuInit, 2000, 13000)(0);
    FIND(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, 13000)(&context, 0);
    cuCtxSetCurrent(context);
    FIND(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, 13000)(&size, 0);
    printf("%zu", size);
    printf(" %d", FIND(cuMemAlloc_v2, cuMemAlloc, 3020, 13000)(&pointer, size));
    printf(" %d", FIND(cuMemCreate, cuMemCreate, 10020, 13000)(&handle, size, &mapped, 0));
    printf(" %d", FIND(cuMemAllocAsync, cuMemAllocAsync, 11020, 13000)(&pointer, size, NULL));
    printf(" %d\n", FIND(cuMemAlloc_v2, cuMemAlloc, 3020, 11030)(&pointer, size / 2));
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    CUcontext context;
    int count = 0;
    aga_t *aga = NULL;

    route = argv[1];
    if (argc > 2 && strcmp(argv[2], "spend") == 0)
        return spend();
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
