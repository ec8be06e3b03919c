/* What the driver's tests share. Each has a fresh context on GPU 0, and must leave nothing behind.
 */
#pragma once

#include <cuda.h>

#include "../programs/kernels.h"
#include "fixture.h"

#define INVALID(call) FAILS(call, CUDA_ERROR_INVALID_VALUE)
#define ON_GPU(ordinal) ((CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = (ordinal)})
#define ON_HOST ((CUmemLocation){.type = CU_MEM_LOCATION_TYPE_HOST_NUMA})

static CUcontext context;
static atomic_bool gate_open;

static inline int enter(void **state)
{
    (void)state;
    return cuInit(0) || cuCtxCreate(&context, NULL, 0, 0);
}

static inline int leave(void **state)
{
    (void)state;
    gate_open = true;
    return cuCtxDestroy(context) || used(0) != 0 || used(1) != 0;
}

static inline void wait_at_gate(void *unused)
{
    (void)unused;
    while (!gate_open)
        clock_sleep_until(clock_now() + NS_PER_MS);
}

/* Holds up the stream until gate_open is set, so that no test depends on timing. */
static inline void block(CUstream stream)
{
    gate_open = false;
    OK(cuLaunchHostFunc(stream, wait_at_gate, NULL));
}

static inline CUfunction load(const char *ptx, const char *name)
{
    CUmodule module;
    CUfunction function;
    OK(cuModuleLoadData(&module, ptx));
    OK(cuModuleGetFunction(&function, module, name));
    return function;
}

static inline CUresult spin(CUfunction function, uint64_t ns, CUstream stream)
{
    return cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&ns}, NULL);
}

static inline CUdeviceptr allocate(size_t size)
{
    CUdeviceptr address;
    OK(cuMemAlloc(&address, size));
    return address;
}

static inline CUevent record(CUstream stream)
{
    CUevent event;
    OK(cuEventCreate(&event, 0));
    OK(cuEventRecord(event, stream));
    return event;
}

static inline CUresult locate(CUdeviceptr address, uint64_t size, char **data)
{
    CUfunction function =
        load(".version 7.0 .target sm_52 .entry aga_sim_locate(.param .u64 a, .param .u64 b) {}",
             "aga_sim_locate");
    uint64_t range[] = {address, size};
    uint64_t words[] = {(uintptr_t)range, 1};
    CUresult result =
        cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&words[0], &words[1]}, NULL);
    *data = (char *)range[0];
    return result;
}

static inline CUresult touch(CUdeviceptr address, uint64_t ns, CUstream stream)
{
    return cuLaunchKernel(load(KERNELS_PTX, "touch"), 1, 1, 1, 1, 1, 1, 0, stream,
                          (void *[]){&address, &ns}, NULL);
}

static inline uint64_t word_at(CUdeviceptr address)
{
    uint64_t word;
    OK(cuMemcpyDtoH(&word, address, sizeof word));
    return word;
}

static inline CUstream new_stream(unsigned flags)
{
    CUstream stream;
    OK(cuStreamCreate(&stream, flags));
    return stream;
}

#define IN_A_CONTEXT(test) cmocka_unit_test_setup_teardown(test, enter, leave)
