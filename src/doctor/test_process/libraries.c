/* NVIDIA's own libraries under a cap. They have private ways into the driver, which no header
 * shows, so only a trial tells whether they allocate through the interposer. */
#include <dlfcn.h>

#include "common/text.h"
#include "doctor/test_process/calls.h"

#define NEWEST_VERSION 13
#define OLDEST_VERSION 11
#define OUT_OF_MEMORY 2 /* cudaErrorMemoryAllocation */
#define SMALLEST_FILLER 4096
#define HANDLES 16

static void *find(const char *library, const char *symbol, struct problem *problem)
{
    for (int version = NEWEST_VERSION; version >= OLDEST_VERSION; version--) {
        char name[64] = "";

        text_append(name, sizeof name, "%s.%d", library, version);

        void *handle = dlopen(name, RTLD_NOW);
        if (handle && dlsym(handle, symbol))
            return dlsym(handle, symbol);
    }
    (void)calls_lack(problem, "%s is not on LD_LIBRARY_PATH", library);
    return NULL;
}

int libraries_try_runtime(size_t cap, struct problem *problem)
{
    int (*allocate)(void **, size_t) =
        (int (*)(void **, size_t))find("libcudart.so", "cudaMalloc", problem);
    void *block;

    if (!allocate)
        return -1;

    int error = allocate(&block, cap / 8);
    if (error == OUT_OF_MEMORY)
        return problem_set(problem, "cudaMalloc was refused within the cap");
    if (error)
        return calls_lack(problem, "the runtime does not start on this driver (error %d)", error);
    error = allocate(&block, cap);
    return error == OUT_OF_MEMORY
               ? 0
               : problem_set(problem, "beyond the cap, cudaMalloc gave %d", error);
}

static void fill(size_t cap)
{
    CUdeviceptr block;

    for (size_t size = cap; size >= SMALLEST_FILLER;) {
        if (driver.cuMemAlloc_v2(&block, size) != CUDA_SUCCESS)
            size /= 2;
    }
}

/* Each handle takes a workspace. The first shows that the library works here at all. */
int libraries_try_cublas(size_t cap, struct problem *problem)
{
    int (*create)(void **) = (int (*)(void **))find("libcublas.so", "cublasCreate_v2", problem);
    void *handle;

    if (!create)
        return -1;

    int status = create(&handle);
    if (status)
        return calls_lack(problem, "cuBLAS does not start here (status %d)", status);
    fill(cap);
    for (int i = 0; i < HANDLES; i++) {
        if (create(&handle))
            return 0;
    }
    return problem_set(problem, "with the cap used up, it made %d more handles", HANDLES);
}
