/* The corners of NVML's C interface that its Python binding hides. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "fixture.h"
#include "machine/lifeline.h"

static nvmlDevice_t handle(unsigned index)
{
    nvmlDevice_t device;
    OK(nvmlInit_v2());
    OK(nvmlDeviceGetHandleByIndex_v2(index, &device));
    return device;
}

TEST(initialisation_is_counted)
{
    unsigned count;
    OK(nvmlInit_v2());
    OK(nvmlInit_v2());
    OK(nvmlShutdown());
    OK(nvmlDeviceGetCount_v2(&count));
    OK(nvmlShutdown());
    FAILS(nvmlDeviceGetCount_v2(&count), NVML_ERROR_UNINITIALIZED);
}

TEST(every_name_of_a_gpu_leads_back_to_it)
{
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    nvmlPciInfo_t pci;
    nvmlDevice_t found;
    FAILS(nvmlDeviceGetUUID(handle(1), uuid, 40), NVML_ERROR_INSUFFICIENT_SIZE);
    OK(nvmlDeviceGetUUID(handle(1), uuid, sizeof uuid));
    OK(nvmlDeviceGetHandleByUUID(uuid, &found));
    assert_ptr_equal(found, handle(1));
    OK(nvmlDeviceGetPciInfo_v3(handle(0), &pci));
    OK(nvmlDeviceGetHandleByPciBusId_v2(pci.busId, &found));
    assert_ptr_equal(found, handle(0));
    FAILS(nvmlDeviceGetHandleByUUID("GPU-0", &found), NVML_ERROR_NOT_FOUND);
    FAILS(nvmlDeviceGetHandleByIndex_v2(2, &found), NVML_ERROR_INVALID_ARGUMENT);
    FAILS(nvmlDeviceGetPciInfo_v3(NULL, &pci), NVML_ERROR_INVALID_ARGUMENT);

    machine_gpu(&machine, 0)->lost = true;
    FAILS(nvmlDeviceGetHandleByUUID(uuid, &found), NVML_ERROR_GPU_IS_LOST);
    machine_gpu(&machine, 0)->lost = false;
}

TEST(memory_v2_needs_its_version)
{
    nvmlMemory_v2_t memory = {0};
    FAILS(nvmlDeviceGetMemoryInfo_v2(handle(0), &memory), NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
}

TEST(process_lists_ask_for_room_and_keep_their_record_sizes)
{
    nvmlProcessInfo_v1_t narrow[2] = {{0}, {.pid = 7}};
    nvmlProcessInfo_v2_t wide[1];
    unsigned count = 0;
    OK(nvmlDeviceGetComputeRunningProcesses_v2(handle(0), &count, NULL));

    struct ledger_account account = {.machine = &machine, .ticket = lifeline_attach(&machine)};
    OK(ledger_add_context(&account));
    FAILS(nvmlDeviceGetComputeRunningProcesses_v2(handle(0), &count, NULL),
          NVML_ERROR_INSUFFICIENT_SIZE);
    assert_int_equal(count, 1);
    OK(nvmlDeviceGetComputeRunningProcesses(handle(0), &count, narrow));
    assert_true(narrow[0].usedGpuMemory == CONTEXT && narrow[1].pid == 7);
    OK(nvmlDeviceGetComputeRunningProcesses_v3(handle(0), &count, wide));
    assert_true(wide->pid == (unsigned)getpid() && wide->gpuInstanceId == UINT32_MAX);
    OK(nvmlDeviceGetMPSComputeRunningProcesses_v2(handle(0), &count, wide));
    assert_int_equal(count, 0);
}

TEST(one_unsupported_event_registers_none)
{
    nvmlEventSet_t set;
    OK(nvmlEventSetCreate(&set));
    FAILS(nvmlDeviceRegisterEvents(handle(0), nvmlEventTypeAll, set), NVML_ERROR_NOT_SUPPORTED);
    OK(nvmlEventSetFree(set));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(initialisation_is_counted),
        cmocka_unit_test(every_name_of_a_gpu_leads_back_to_it),
        cmocka_unit_test(memory_v2_needs_its_version),
        cmocka_unit_test(process_lists_ask_for_room_and_keep_their_record_sizes),
        cmocka_unit_test(one_unsupported_event_registers_none),
    };
    return cmocka_run_group_tests(tests, fixture_setup, fixture_teardown);
}
