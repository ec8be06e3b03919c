/* The simulated driver within one process. Each test has a fresh context on GPU 0. */
#include "in_a_context.h"

TEST(a_primary_context_lasts_until_its_last_release)
{
    CUcontext primary;
    CUdeviceptr address;
    FAILS(cuDevicePrimaryCtxRelease(1), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuDevicePrimaryCtxRetain(&primary, 1));
    OK(cuDevicePrimaryCtxRetain(&primary, 1));
    OK(cuCtxPushCurrent(primary));
    allocate(MIB);
    FAILS(cuCtxDestroy(primary), CUDA_ERROR_INVALID_CONTEXT);
    OK(cuDevicePrimaryCtxRelease(1));
    assert_int_equal(used(1), CONTEXT + MIB);
    OK(cuDevicePrimaryCtxRelease(1));
    assert_int_equal(used(1), 0);
    FAILS(cuMemAlloc(&address, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    OK(cuCtxPopCurrent(NULL));
}

TEST(a_reset_takes_everything_but_the_reference)
{
    CUcontext primary;
    CUstream stream;
    OK(cuDevicePrimaryCtxRetain(&primary, 1));
    OK(cuCtxPushCurrent(primary));
    CUdeviceptr address = allocate(MIB);
    OK(cuStreamCreate(&stream, 0));
    OK(spin(load(SPIN_PTX, "spin"), 20 * NS_PER_MS, stream));
    OK(cuDevicePrimaryCtxReset(1));
    OK(cuCtxPopCurrent(NULL));
    assert_int_equal(used(1), 0);
    FAILS(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuStreamQuery(stream), CUDA_ERROR_INVALID_HANDLE);
    OK(cuDevicePrimaryCtxRelease(1));
}

TEST(work_needs_a_current_context)
{
    CUdeviceptr address;
    OK(cuCtxSetCurrent(NULL));
    FAILS(cuMemAlloc(&address, 1), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_INVALID_CONTEXT);
    FAILS(cuCtxSetCurrent((CUcontext)&address), CUDA_ERROR_INVALID_CONTEXT);
}

TEST(allocation_is_exact_and_checked)
{
    CUdeviceptr address;
    size_t free;
    FAILS(cuMemAlloc(&address, 0), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemAlloc(&address, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    FAILS(cuMemAlloc(&address, CARD - CONTEXT + 1), CUDA_ERROR_OUT_OF_MEMORY);
    address = allocate(CARD - CONTEXT);
    OK(cuMemGetInfo(&free, NULL));
    assert_int_equal(free, 0);
    FAILS(cuMemFree(address + 1), CUDA_ERROR_INVALID_VALUE);
    OK(cuMemFree(address));
    FAILS(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(used(0), CONTEXT);
}

TEST(copies_and_fills_stay_in_bounds)
{
    char bytes[13] = "";
    CUdeviceptr address = allocate(12);
    OK(cuMemsetD32(address, 0x61616161, 3));
    OK(cuMemsetD16(address + 2, 0x6262, 3));
    OK(cuMemsetD8(address + 3, 'c', 3));
    OK(cuMemcpyHtoD(address + 11, "d", 1));
    OK(cuMemcpyDtoD(address, address + 11, 1));
    OK(cuMemcpyDtoH(bytes, address, 12));
    assert_string_equal(bytes, "dabcccbbaaad");
    FAILS(cuMemcpyDtoH(bytes, address, 13), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemcpyHtoD(address + 12, bytes, 1), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemcpyHtoD((uintptr_t)bytes, bytes, 1), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemcpyDtoH((void *)address, address, 1), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemsetD32(address + 2, 0, 1), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuMemsetD32(address, 0, SIZE_MAX / 4 + 2), CUDA_ERROR_INVALID_VALUE);
}

TEST(rows_are_copied_and_filled_at_their_pitch)
{
    char bytes[13] = "";
    CUdeviceptr address = allocate(12);
    CUDA_MEMCPY2D rows = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = "wxyz",
                          .srcPitch = 2,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = address,
                          .dstPitch = 4,
                          .dstXInBytes = 2,
                          .dstY = 1,
                          .WidthInBytes = 2,
                          .Height = 2};
    OK(cuMemsetD8(address, '.', 12));
    OK(cuMemsetD2D8(address, 4, 'a', 1, 3));
    OK(cuMemcpy2D(&rows));
    OK(cuMemcpyDtoH(bytes, address, 12));
    assert_string_equal(bytes, "a...a.wxa.yz");
    rows.dstY = 2;
    INVALID(cuMemcpy2D(&rows));
    INVALID(cuMemsetD2D8(address, 4, 'a', 5, 2));
}

TEST(a_context_event_covers_every_stream_and_can_bar_a_context)
{
    CUevent event;
    CUcontext other;
    CUstream stream = new_stream(CU_STREAM_NON_BLOCKING);
    OK(cuEventCreate(&event, CU_EVENT_BLOCKING_SYNC));
    block(stream);
    OK(cuCtxRecordEvent(context, event));
    FAILS(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    OK(cuCtxCreate(&other, NULL, 0, 1));
    FAILS(cuCtxRecordEvent(other, event), CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxWaitEvent(other, event));
    CUevent later = record(new_stream(CU_STREAM_NON_BLOCKING));
    FAILS(cuEventQuery(later), CUDA_ERROR_NOT_READY);
    gate_open = true;
    OK(cuEventSynchronize(later));
    OK(cuEventQuery(event));
    OK(cuCtxDestroy(other));
}

TEST(peer_copies_cross_devices)
{
    CUcontext peer;
    char byte;
    CUdeviceptr near = allocate(1);
    OK(cuMemsetD8(near, 7, 1));
    OK(cuCtxCreate(&peer, NULL, 0, 1));
    CUdeviceptr far = allocate(1);
    OK(cuMemcpyPeer(far, peer, near, context, 1));
    OK(cuMemcpyDtoH(&byte, far, 1));
    assert_int_equal(byte, 7);
    OK(cuCtxDestroy(peer));
    FAILS(cuMemcpyPeer(far, peer, near, context, 1), CUDA_ERROR_CONTEXT_IS_DESTROYED);
}

static CUresult memory_type(const void *pointer, unsigned *type)
{
    return cuPointerGetAttribute(type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)pointer);
}

TEST(pointers_say_where_they_are)
{
    char own[64];
    unsigned type;
    CUdeviceptr base;
    size_t size;
    CUdeviceptr address = allocate(100);
    OK(memory_type((void *)(address + 99), &type));
    assert_int_equal(type, CU_MEMORYTYPE_DEVICE);
    OK(cuMemGetAddressRange(&base, &size, address + 50));
    assert_true(base == address && size == 100);
    FAILS(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_HOST_POINTER, address),
          CUDA_ERROR_INVALID_VALUE);
    OK(cuMemHostRegister(own + 8, 8, 0));
    FAILS(cuMemHostRegister(own, 9, 0), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    OK(memory_type(own + 8, &type));
    assert_int_equal(type, CU_MEMORYTYPE_HOST);
    OK(cuMemHostUnregister(own + 8));
    FAILS(memory_type(own + 8, &type), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_pinned_copy_lands_only_when_its_turn_comes)
{
    char *pinned;
    CUdeviceptr address = allocate(1);
    OK(cuMemAllocHost((void **)&pinned, 1));
    *pinned = 0;
    block(NULL);
    OK(cuMemsetD8(address, 9, 1));
    OK(cuMemcpyDtoHAsync(pinned, address, 1, NULL));
    assert_int_equal(*pinned, 0);
    gate_open = true;
    OK(cuStreamSynchronize(NULL));
    assert_int_equal(*pinned, 9);
}

TEST(only_blocking_streams_wait_for_the_legacy_stream)
{
    CUstream blocking;
    CUstream free_running;
    OK(cuStreamCreate(&blocking, 0));
    OK(cuStreamCreate(&free_running, CU_STREAM_NON_BLOCKING));
    block(NULL);
    CUevent held = record(blocking);
    FAILS(cuEventQuery(held), CUDA_ERROR_NOT_READY);
    OK(cuEventSynchronize(record(free_running)));
    OK(cuStreamWaitEvent(free_running, held, 0));
    FAILS(cuStreamQuery(free_running), CUDA_ERROR_NOT_READY);
    OK(cuStreamDestroy(blocking));
    gate_open = true;
    OK(cuStreamSynchronize(free_running));
    OK(cuEventQuery(held));

    block(CU_STREAM_PER_THREAD);
    FAILS(cuStreamQuery(NULL), CUDA_ERROR_NOT_READY);
}

TEST(events_time_kernels)
{
    CUevent untimed;
    float elapsed;
    CUfunction function = load(SPIN_PTX, "spin");
    block(NULL);
    CUevent start = record(NULL);
    for (int i = 0; i < 500; i++)
        OK(spin(function, NS_PER_MS / 10, NULL));
    CUevent end = record(NULL);
    FAILS(cuEventElapsedTime(&elapsed, start, end), CUDA_ERROR_NOT_READY);
    gate_open = true;
    OK(cuEventSynchronize(end));
    OK(cuEventElapsedTime(&elapsed, start, end));
    assert_float_equal(elapsed, 50, 0.001); /* the model's clock, which the host cannot delay */
    OK(cuEventCreate(&untimed, CU_EVENT_DISABLE_TIMING));
    OK(cuEventRecord(untimed, NULL));
    FAILS(cuEventElapsedTime(&elapsed, start, untimed), CUDA_ERROR_INVALID_HANDLE);
}

TEST(a_free_waits_for_queued_kernels)
{
    CUfunction function = load(SPIN_PTX, "spin");
    CUdeviceptr address = allocate(1);
    uint64_t start = clock_now();
    for (int i = 0; i < 2000; i++)
        OK(spin(function, NS_PER_MS / 20, NULL));
    OK(cuMemFree(address));
    assert_true(clock_now() - start >= 100 * NS_PER_MS);
}

static void call_cuda(void *result)
{
    *(CUresult *)result = cuCtxSynchronize();
}

TEST(a_host_function_may_not_call_cuda)
{
    CUresult result = CUDA_SUCCESS;
    OK(cuLaunchHostFunc(NULL, call_cuda, &result));
    OK(cuCtxSynchronize());
    FAILS(result, CUDA_ERROR_NOT_PERMITTED);
}

TEST(bad_modules_are_refused)
{
    CUmodule module;
    CUfunction function;
    FAILS(cuModuleLoadData(&module, "hello"), CUDA_ERROR_INVALID_IMAGE);
    FAILS(cuModuleLoadData(&module, "\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    FAILS(cuModuleLoadData(&module, ".version 7.0 .target sm_90"), CUDA_ERROR_INVALID_PTX);
    FAILS(cuModuleLoadData(&module, SPIN_PTX " .entry cut() { /*"), CUDA_ERROR_INVALID_PTX);
    OK(cuModuleLoadData(&module, SPIN_PTX));
    FAILS(cuModuleGetFunction(&function, module, "ghost"), CUDA_ERROR_NOT_FOUND);
    OK(cuModuleGetFunction(&function, module, "spin"));
    OK(cuModuleUnload(module));
    FAILS(spin(function, 0, NULL), CUDA_ERROR_INVALID_HANDLE);
}

TEST(bad_launches_are_refused)
{
    CUcontext other;
    uint64_t ns = 0;
    size_t size = sizeof ns;
    void *parameters[] = {&ns};
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &ns, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};
    CUfunction f = load(SPIN_PTX, "spin");
    OK(cuLaunchKernel(f, 1, 1, 1, 32, 32, 1, 0, NULL, NULL, extra));
    FAILS(cuLaunchKernel(f, 1, 1, 1, 32, 32, 2, 0, NULL, NULL, extra), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuLaunchKernel(f, 0, 1, 1, 1, 1, 1, 0, NULL, NULL, extra), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuLaunchKernel(f, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(cuLaunchKernel(f, 1, 1, 1, 1, 1, 1, 0, NULL, parameters, extra),
          CUDA_ERROR_INVALID_VALUE);
    OK(cuCtxCreate(&other, NULL, 0, 1));
    FAILS(spin(f, 0, NULL), CUDA_ERROR_INVALID_HANDLE);
    OK(cuCtxDestroy(other));
}

TEST(a_kernel_that_strays_ruins_its_context)
{
    CUcontext other;
    char *data;
    CUdeviceptr address = allocate(4);
    OK(cuMemcpyHtoD(address, "abc", 4));
    OK(cuCtxCreate(&other, NULL, 0, 1));
    OK(cuCtxEnablePeerAccess(context, 0));
    OK(locate(address + 1, 3, &data));
    assert_string_equal(data, "bc");
    OK(cuCtxDisablePeerAccess(context));
    FAILS(locate(address, 4, &data), CUDA_ERROR_ILLEGAL_ADDRESS);
    OK(cuCtxDestroy(other));
    FAILS(locate(address, 5, &data), CUDA_ERROR_ILLEGAL_ADDRESS);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(errors_have_names)
{
    const char *text;
    OK(cuGetErrorName(CUDA_ERROR_MPS_CLIENT_TERMINATED, &text));
    assert_string_equal(text, "CUDA_ERROR_MPS_CLIENT_TERMINATED");
    OK(cuGetErrorString(CUDA_ERROR_OUT_OF_MEMORY, &text));
    assert_string_equal(text, "out of memory");
    // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
    FAILS(cuGetErrorName((CUresult)99, &text), CUDA_ERROR_INVALID_VALUE);
    assert_null(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_CONTEXT(a_primary_context_lasts_until_its_last_release),
        IN_A_CONTEXT(a_reset_takes_everything_but_the_reference),
        IN_A_CONTEXT(work_needs_a_current_context),
        IN_A_CONTEXT(allocation_is_exact_and_checked),
        IN_A_CONTEXT(copies_and_fills_stay_in_bounds),
        IN_A_CONTEXT(rows_are_copied_and_filled_at_their_pitch),
        IN_A_CONTEXT(a_context_event_covers_every_stream_and_can_bar_a_context),
        IN_A_CONTEXT(peer_copies_cross_devices),
        IN_A_CONTEXT(pointers_say_where_they_are),
        IN_A_CONTEXT(a_pinned_copy_lands_only_when_its_turn_comes),
        IN_A_CONTEXT(only_blocking_streams_wait_for_the_legacy_stream),
        IN_A_CONTEXT(events_time_kernels),
        IN_A_CONTEXT(a_free_waits_for_queued_kernels),
        IN_A_CONTEXT(a_host_function_may_not_call_cuda),
        IN_A_CONTEXT(bad_modules_are_refused),
        IN_A_CONTEXT(bad_launches_are_refused),
        IN_A_CONTEXT(a_kernel_that_strays_ruins_its_context),
        IN_A_CONTEXT(errors_have_names),
    };
    return cmocka_run_group_tests(tests, fixture_setup, fixture_teardown);
}
