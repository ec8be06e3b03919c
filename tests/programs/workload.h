/* What the programs that stand for a user's CUDA job have in common. None knows of AGA. */
#pragma once

#include <cuda.h>
#include <err.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

#define MIB (UINT64_C(1) << 20)
#define MS UINT64_C(1000000)
#define BLOCKS_MAX 128

#define CHECK(call) check(call, #call)

static inline void check(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        errx(EXIT_FAILURE, "%s: error %d", call, result);
}

static inline uint64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

struct workload {
    CUcontext context;
    CUstream stream; /* which the legacy stream does not wait for */
    CUfunction spin;
    CUfunction touch;

    /* Blocks of many sizes, whose every word is known. */
    uint64_t seed;
    int count;
    CUdeviceptr blocks[BLOCKS_MAX];
    size_t sizes[BLOCKS_MAX];
    uint64_t touches; /* of the first word of the first block */
};

static inline CUresult workload_begin(struct workload *work)
{
    CUmodule module;
    CUresult result = cuInit(0);

    if (result == CUDA_SUCCESS)
        result = cuDevicePrimaryCtxRetain(&work->context, 0);
    if (result != CUDA_SUCCESS)
        return result;
    CHECK(cuCtxSetCurrent(work->context));
    CHECK(cuStreamCreate(&work->stream, CU_STREAM_NON_BLOCKING));
    CHECK(cuModuleLoadData(&module, KERNELS_PTX));
    CHECK(cuModuleGetFunction(&work->spin, module, "spin"));
    CHECK(cuModuleGetFunction(&work->touch, module, "touch"));
    work->seed = now_ns();
    return CUDA_SUCCESS;
}

static inline CUresult workload_spin(const struct workload *work, uint64_t ns)
{
    return cuLaunchKernel(work->spin, 1, 1, 1, 1, 1, 1, 0, work->stream, (void *[]){&ns}, NULL);
}

static inline CUresult workload_touch(struct workload *work, uint64_t ns)
{
    work->touches++;
    return cuLaunchKernel(work->touch, 1, 1, 1, 1, 1, 1, 0, work->stream,
                          (void *[]){work->blocks, &ns}, NULL);
}

static inline uint64_t workload_word(const struct workload *work, CUdeviceptr address)
{
    return (address ^ work->seed) * UINT64_C(0x9e3779b97f4a7c15) +
           (address == work->blocks[0] ? work->touches : 0);
}

/* Writes a block's words, or else counts those that are wrong. */
static inline uint64_t workload_visit(const struct workload *work, int block, int writes)
{
    static _Thread_local uint64_t words[MIB / sizeof(uint64_t)];
    uint64_t wrong = 0;

    for (size_t done = 0; done < work->sizes[block]; done += MIB) {
        size_t size = work->sizes[block] - done < MIB ? work->sizes[block] - done : MIB;
        CUdeviceptr start = work->blocks[block] + done;

        if (!writes)
            CHECK(cuMemcpyDtoH(words, start, size));
        for (size_t i = 0; i < size / sizeof *words; i++) {
            uint64_t right = workload_word(work, start + i * sizeof *words);

            wrong += words[i] != right;
            words[i] = right;
        }
        if (writes)
            CHECK(cuMemcpyHtoD(start, words, size));
    }
    return wrong;
}

/* Takes this many MiB, four at least: two in small blocks, and the rest in one. */
static inline CUresult workload_fill(struct workload *work, uint64_t mib)
{
    for (size_t size = 8; size <= MIB; size *= 2) {
        size_t own = size < MIB ? size : (mib - 2) * MIB;
        CUresult result = cuMemAlloc(&work->blocks[work->count], own);

        if (result != CUDA_SUCCESS)
            return result;
        work->sizes[work->count] = own;
        workload_visit(work, work->count++, 1);
    }
    return cuCtxSynchronize();
}

static inline uint64_t workload_count_wrong(const struct workload *work)
{
    uint64_t wrong = 0;

    CHECK(cuStreamSynchronize(work->stream));
    for (int block = 0; block < work->count; block++)
        wrong += workload_visit(work, block, 0);
    return wrong;
}
