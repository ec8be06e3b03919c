/* The simulated runtime's own part: implicit contexts, libraries and the last error. */
#include <cuda.h>
#include <cuda_runtime_api.h>

#include "fixture.h"

static const dim3 one = {1, 1, 1};

TEST(questions_make_no_context)
{
    int value;
    struct cudaDeviceProp properties;
    struct cudaPointerAttributes attributes;
    OK(cudaGetDeviceCount(&value));
    OK(cudaGetDevice(&value));
    OK(cudaGetDeviceProperties(&properties, 1));
    OK(cudaPointerGetAttributes(&attributes, &value));
    assert_int_equal(properties.totalGlobalMem, CARD);
    assert_int_equal(attributes.type, cudaMemoryTypeUnregistered);
    assert_int_equal(used(0) + used(1), 0);
}

TEST(the_abi_is_that_of_the_headers)
{
    int version;
    struct cudaDeviceProp properties;
    enum cudaStreamCaptureStatus status = cudaStreamCaptureStatusActive;
    OK(cudaRuntimeGetVersion(&version));
    assert_int_equal(version, CUDART_VERSION);
    OK(cudaGetDeviceProperties(&properties, 0));
    assert_true(properties.major == 8 && properties.memoryPoolsSupported == 1);
#if CUDART_VERSION >= 13000
    OK(cudaStreamGetCaptureInfo(NULL, &status, NULL, NULL, NULL, NULL, NULL));
#else
    void *function = NULL;
    OK(cudaGetDriverEntryPoint("cuInit", &function, cudaEnableDefault, NULL));
    assert_true(function && properties.clockRate > 0);
    OK(cudaStreamGetCaptureInfo(NULL, &status, NULL, NULL, NULL, NULL));
#endif
    assert_int_equal(status, cudaStreamCaptureStatusNone);
    OK(cudaDeviceReset());
}

TEST(choosing_a_device_makes_its_context_and_a_reset_is_recovered_from)
{
    void *memory;
    OK(cudaSetDevice(1));
    assert_true(used(0) == 0 && used(1) == CONTEXT);
    OK(cudaMalloc(&memory, MIB));
    OK(cudaDeviceReset());
    assert_int_equal(used(1), 0);
    OK(cudaMalloc(&memory, 2 * MIB));
    assert_true(used(0) == 0 && used(1) == CONTEXT + 2 * MIB);
}

TEST(the_drivers_current_context_is_the_runtimes)
{
    CUcontext context;
    int device;
#if CUDART_VERSION >= 13000
    OK(cuCtxCreate(&context, NULL, 0, 0));
#else
    OK(cuCtxCreate(&context, 0, 0));
#endif
    OK(cudaGetDevice(&device));
    OK(cudaFree(NULL));
    assert_true(device == 0 && used(0) == CONTEXT);
    OK(cuCtxDestroy(context));
}

TEST(a_kernel_runs_in_every_context)
{
    cudaLibrary_t library;
    cudaKernel_t kernel;
    uint64_t ns = 20 * NS_PER_MS;
    OK(cudaLibraryLoadData(&library, SPIN_PTX, NULL, NULL, 0, NULL, NULL, 0));
    OK(cudaLibraryGetKernel(&kernel, library, "spin"));
    for (int round = 0; round < 2; round++) {
        uint64_t start = clock_now();
        OK(cudaSetDevice(0));
        OK(cudaLaunchKernel(kernel, one, one, (void *[]){&ns}, 0, NULL));
        OK(cudaDeviceReset());
        assert_true(clock_now() - start >= ns);
    }
}

TEST(what_is_not_simulated_fails_and_is_remembered)
{
    FAILS(cudaLaunchKernel(&one, one, one, NULL, 0, NULL), cudaErrorNoKernelImageForDevice);
    FAILS(cudaSetDevice(2), cudaErrorInvalidDevice);
    FAILS(cudaDestroyTextureObject(0), cudaErrorNotSupported);
    OK(cudaDeviceSynchronize());
    assert_string_equal(cudaGetErrorName(cudaPeekAtLastError()), "cudaErrorNotSupported");
    FAILS(cudaGetLastError(), cudaErrorNotSupported);
    OK(cudaGetLastError());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(questions_make_no_context),
        cmocka_unit_test(the_abi_is_that_of_the_headers),
        cmocka_unit_test(choosing_a_device_makes_its_context_and_a_reset_is_recovered_from),
        cmocka_unit_test(the_drivers_current_context_is_the_runtimes),
        cmocka_unit_test(a_kernel_runs_in_every_context),
        cmocka_unit_test(what_is_not_simulated_fails_and_is_remembered),
    };
    return cmocka_run_group_tests(tests, fixture_setup, fixture_teardown);
}
