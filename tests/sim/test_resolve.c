/* cuGetProcAddress, which works before cuInit and with no machine. */
#include <cuda.h>
#include <dlfcn.h>

#include "fixture.h"

#define LEGACY CU_GET_PROC_ADDRESS_LEGACY_STREAM
#define PER_THREAD CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM

static const struct example {
    const char *name;
    int version;
    cuuint64_t flags;
    const char *symbol;
} examples[] = {
    {"cuGetProcAddress", 11030, 0, "cuGetProcAddress"},
    {"cuGetProcAddress", 12000, 0, "cuGetProcAddress_v2"},
    {"cuMemAlloc", 3010, 0, "cuMemAlloc"},
    {"cuMemAlloc", 13020, PER_THREAD, "cuMemAlloc_v2"},
    {"cuCtxCreate", 11030, 0, "cuCtxCreate_v2"},
    {"cuCtxCreate", 11040, 0, "cuCtxCreate_v3"},
    {"cuCtxCreate", 12050, 0, "cuCtxCreate_v4"},
    {"cuCtxSynchronize", 12090, 0, "cuCtxSynchronize"},
    {"cuCtxSynchronize", 13000, 0, "cuCtxSynchronize_v2"},
    {"cuDeviceGetUuid", 11040, 0, "cuDeviceGetUuid_v2"},
    {"cuMemcpyHtoD", 13020, 0, "cuMemcpyHtoD_v2"},
    {"cuMemcpyHtoD", 13020, LEGACY, "cuMemcpyHtoD_v2"},
    {"cuMemcpyHtoD", 13020, PER_THREAD, "cuMemcpyHtoD_v2_ptds"},
    {"cuLaunchKernel", 7000, PER_THREAD, "cuLaunchKernel_ptsz"},
    {"cuLaunchKernel", 6050, PER_THREAD, "cuLaunchKernel"},
};

TEST(name_version_and_flags_choose_the_abi)
{
    for (size_t i = 0; i < sizeof examples / sizeof *examples; i++) {
        const struct example *example = &examples[i];
        void *found;
        OK(cuGetProcAddress(example->name, &found, example->version, example->flags, NULL));
        assert_non_null(found);
        assert_ptr_equal(found, dlsym(RTLD_DEFAULT, example->symbol));
    }
}

static CUdriverProcAddressQueryResult why_null(const char *name, int version)
{
    void *found = &found;
    CUdriverProcAddressQueryResult status;
    OK(cuGetProcAddress(name, &found, version, 0, &status));
    assert_null(found);
    return status;
}

TEST(unknown_names_succeed_with_null)
{
    FAILS(why_null("", 13020), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    FAILS(why_null("cuMemAlloc_v2", 13020), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    FAILS(why_null("cuLaunchKernelEx", 11050), CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

TEST(a_version_above_the_drivers_is_refused)
{
    void *found;
    FAILS(cuGetProcAddress("cuInit", &found, 13030, 0, NULL), CUDA_ERROR_INVALID_VALUE);
}

TEST(an_old_driver_lacks_what_came_later)
{
    int version;
    void *found;
    setenv("AGA_SIM_DRIVER_VERSION", "12020", 1);
    OK(cuDriverGetVersion(&version));
    assert_int_equal(version, 12020);
    FAILS(cuGetProcAddress("cuCtxRecordEvent", &found, 12050, 0, NULL), CUDA_ERROR_INVALID_VALUE);
    FAILS(why_null("cuCtxRecordEvent", 12020), CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    unsetenv("AGA_SIM_DRIVER_VERSION");
}

TEST(what_is_not_simulated_resolves_and_fails)
{
    __typeof__(cuTexObjectDestroy) *destroy;
    OK(cuGetProcAddress("cuTexObjectDestroy", (void **)&destroy, 13020, 0, NULL));
    FAILS(destroy(0), CUDA_ERROR_NOT_SUPPORTED);
    FAILS(cuTexObjectDestroy(0), CUDA_ERROR_NOT_SUPPORTED);
}

TEST(resolving_does_not_initialise)
{
    int count;
    FAILS(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(name_version_and_flags_choose_the_abi),
        cmocka_unit_test(unknown_names_succeed_with_null),
        cmocka_unit_test(a_version_above_the_drivers_is_refused),
        cmocka_unit_test(an_old_driver_lacks_what_came_later),
        cmocka_unit_test(what_is_not_simulated_resolves_and_fails),
        cmocka_unit_test(resolving_does_not_initialise),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
