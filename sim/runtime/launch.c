/*
 * Launching kernels from libraries of PTX text.
 *
 * A library belongs to no context, so a kernel is loaded into each one at its first launch there.
 * Libraries are never unloaded, which lets the lists below grow without a lock.
 */
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/runtime.h"

struct CUlib_st {
    char *text;
};

struct binding {
    struct binding *next;
    unsigned long long context_id;
    CUfunction function;
};

struct CUkern_st {
    cudaKernel_t next;
    cudaLibrary_t library;
    struct binding *_Atomic bindings;
    char name[];
};

static _Atomic(cudaKernel_t) kernels;

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *code,
                                enum cudaJitOption *jitOptions, void **jitOptionsValues,
                                unsigned int numJitOptions, enum cudaLibraryOption *libraryOptions,
                                void **libraryOptionValues, unsigned int numLibraryOptions)
{
    TRY(driver_start());
    REQUIRE(library && code);
    REQUIRE(numJitOptions == 0 || (jitOptions && jitOptionsValues));
    REQUIRE(numLibraryOptions == 0 || (libraryOptions && libraryOptionValues));
    size_t size = strlen(code) + 1;
    cudaLibrary_t loaded = malloc(sizeof *loaded + size);
    if (!loaded)
        return report(cudaErrorMemoryAllocation);
    loaded->text = memcpy(loaded + 1, code, size);
    *library = loaded;
    return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *pKernel, cudaLibrary_t library, const char *name)
{
    REQUIRE(pKernel && library && name);
    size_t size = strlen(name) + 1;
    cudaKernel_t kernel = calloc(1, sizeof *kernel + size);
    if (!kernel)
        return report(cudaErrorMemoryAllocation);
    kernel->library = library;
    memcpy(kernel->name, name, size);
    while (!atomic_compare_exchange_weak(&kernels, &kernel->next, kernel))
        continue;
    *pKernel = kernel;
    return cudaSuccess;
}

static cudaError_t bind(cudaKernel_t kernel, unsigned long long context_id, CUfunction *function)
{
    CUmodule module;
    TRY(driver.cuModuleLoadData(&module, kernel->library->text));
    TRY(driver.cuModuleGetFunction(function, module, kernel->name));
    struct binding *binding = malloc(sizeof *binding);
    if (!binding)
        return report(cudaErrorMemoryAllocation);
    *binding = (struct binding){.context_id = context_id, .function = *function};
    while (!atomic_compare_exchange_weak(&kernel->bindings, &binding->next, binding))
        continue;
    return cudaSuccess;
}

/* Any other handle is a kernel compiled into the program, which is machine code for a real GPU. */
static cudaError_t find_function(const void *handle, CUfunction *function)
{
    unsigned long long context_id;
    cudaKernel_t kernel = kernels;
    while (kernel && kernel != handle)
        kernel = kernel->next;
    if (!kernel)
        return report(cudaErrorNoKernelImageForDevice);
    TRY(driver.cuCtxGetId(NULL, &context_id));
    for (struct binding *binding = kernel->bindings; binding; binding = binding->next) {
        if (binding->context_id == context_id) {
            *function = binding->function;
            return cudaSuccess;
        }
    }
    return bind(kernel, context_id, function);
}

cudaError_t cudaLaunchKernel(const void *func, dim3 gridDim, dim3 blockDim, void **args,
                             size_t sharedMem, cudaStream_t stream)
{
    CUfunction function = NULL;
    TRY(context_bind());
    REQUIRE(sharedMem <= UINT_MAX);
    TRY(find_function(func, &function));
    return report(driver.cuLaunchKernel(function, gridDim.x, gridDim.y, gridDim.z, blockDim.x,
                                        blockDim.y, blockDim.z, (unsigned)sharedMem, stream, args,
                                        NULL));
}
