/* Pools, managed memory, arrays, and what makes a context grow. */
#include "in_a_context.h"

#define CHUNK (32 * MIB)

static CUmemoryPool new_pool(CUmemLocation location)
{
    CUmemoryPool pool;
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                .location = location}));
    return pool;
}

static uint64_t attribute(CUmemoryPool pool, CUmemPool_attribute name)
{
    uint64_t value;
    OK(cuMemPoolGetAttribute(pool, name, &value));
    return value;
}

TEST(a_pool_grows_in_chunks_and_shrinks_at_synchronisation)
{
    CUdeviceptr address;
    CUmemoryPool pool;
    FAILS(cuMemAllocAsync(&address, CARD, NULL), CUDA_ERROR_OUT_OF_MEMORY);
    OK(cuMemAllocAsync(&address, MIB, NULL));
    OK(cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address));
    assert_int_equal(attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT), MIB);
    assert_int_equal(attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), CHUNK);
    block(NULL);
    OK(touch(address, 0, NULL) || cuMemFreeAsync(address, NULL));
    INVALID(cuMemFreeAsync(address, NULL));
    OK(cuMemPoolTrimTo(pool, 0));
    assert_int_equal(used(0), CONTEXT + CHUNK);
    gate_open = true;
    OK(cuStreamSynchronize(NULL));
    assert_int_equal(used(0), CONTEXT);
    INVALID(cuMemPoolDestroy(pool));
}

TEST(a_pool_keeps_its_threshold_and_outlives_its_destruction)
{
    CUdeviceptr address;
    CUmemoryPool pool = new_pool(ON_GPU(0));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(uint64_t){2 * CHUNK}));
    INVALID(cuDeviceSetMemPool(1, pool));
    OK(cuDeviceSetMemPool(0, pool));
    OK(cuMemAllocAsync(&address, 3 * CHUNK, NULL));
    OK(cuMemFree(address));
    assert_int_equal(used(0), CONTEXT + 2 * CHUNK);
    OK(cuMemPoolTrimTo(pool, 1));
    assert_int_equal(used(0), CONTEXT + CHUNK);
    OK(cuMemAllocFromPoolAsync(&address, 8, pool, NULL) || cuMemPoolDestroy(pool));
    OK(touch(address, 0, NULL));
    assert_int_equal(word_at(address), 1);
    OK(cuMemFreeAsync(address, NULL));
}

TEST(host_pools_and_managed_memory_are_open_to_the_cpu_and_not_charged)
{
    CUdeviceptr addresses[2];
    CUipcMemHandle handle;
    CUmemoryPool pool = new_pool(ON_HOST);
    OK(cuMemAllocFromPoolAsync(&addresses[0], MIB, pool, NULL));
    OK(cuMemPoolSetAccess(pool, &(CUmemAccessDesc){ON_GPU(0), CU_MEM_ACCESS_FLAGS_PROT_READWRITE},
                          1));
    OK(cuMemAllocManaged(&addresses[1], 2 * CARD, CU_MEM_ATTACH_GLOBAL));
    assert_int_equal(used(0), CONTEXT);
    for (int i = 0; i < 2; i++) {
        *(uint64_t *)addresses[i] = 1;
        OK(touch(addresses[i], 0, NULL) || cuCtxSynchronize());
        assert_int_equal(*(uint64_t *)addresses[i], 2);
        INVALID(cuIpcGetMemHandle(&handle, addresses[i]));
        OK(cuMemFree(addresses[i]));
    }
    OK(cuMemPoolDestroy(pool));
}

TEST(arrays_are_charged_with_all_their_levels)
{
    CUarray array;
    CUmipmappedArray mipmap;
    CUDA_ARRAY_DESCRIPTOR flat = {512, 512, CU_AD_FORMAT_FLOAT, 4};
    OK(cuArrayCreate(&array, &flat));
    assert_int_equal(used(0), CONTEXT + 4 * MIB);
    OK(cuArrayDestroy(array));
    OK(cuMipmappedArrayCreate(
        &mipmap, &(CUDA_ARRAY3D_DESCRIPTOR){512, 512, 0, CU_AD_FORMAT_FLOAT, 4, 0}, 2));
    assert_int_equal(used(0), CONTEXT + 5 * MIB);
    OK(cuMipmappedArrayGetLevel(&array, mipmap, 1) || cuArrayGetDescriptor(&flat, array));
    assert_int_equal(flat.Width, 256);
    OK(cuMipmappedArrayDestroy(mipmap));
    assert_int_equal(used(0), CONTEXT);
    OK(cuArrayCreate(&array, &flat));
}

TEST(variables_and_limits_make_a_context_grow)
{
    CUmodule module;
    OK(cuModuleLoadData(&module, KERNELS_PTX ".visible .global .align 4 .u32 table[1024][256];"));
    assert_int_equal(used(0), CONTEXT + MIB);
    OK(cuModuleUnload(module));
    OK(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 24 * MIB));
    OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 3072));
    FAILS(cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, 2 * CARD), CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(used(0), CONTEXT + 16 * MIB + CARD / 128);
}

TEST(a_stream_waits_for_a_value_that_another_writes)
{
    CUdeviceptr word = allocate(8);
    CUstream waiter = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuStreamWaitValue32(waiter, word, 5, CU_STREAM_WAIT_VALUE_GEQ) || touch(word, 0, waiter));
    FAILS(cuStreamQuery(waiter), CUDA_ERROR_NOT_READY);
    OK(cuStreamWriteValue64(NULL, word, 6, 0) || cuStreamSynchronize(waiter));
    assert_int_equal(word_at(word), 7);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_CONTEXT(a_pool_grows_in_chunks_and_shrinks_at_synchronisation),
        IN_A_CONTEXT(a_pool_keeps_its_threshold_and_outlives_its_destruction),
        IN_A_CONTEXT(host_pools_and_managed_memory_are_open_to_the_cpu_and_not_charged),
        IN_A_CONTEXT(arrays_are_charged_with_all_their_levels),
        IN_A_CONTEXT(variables_and_limits_make_a_context_grow),
        IN_A_CONTEXT(a_stream_waits_for_a_value_that_another_writes),
    };
    return cmocka_run_group_tests(tests, fixture_setup, fixture_teardown);
}
