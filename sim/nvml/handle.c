/* Finding a GPU: by index, UUID or PCI address. */
#include <string.h>

#include "machine/identity.h"
#include "nvml/library.h"

static char handles[MACHINE_MAX_GPUS];

nvmlDevice_t device_handle(unsigned index)
{
    return (nvmlDevice_t)&handles[index];
}

unsigned device_index(nvmlDevice_t device)
{
    uintptr_t index = (uintptr_t)device - (uintptr_t)handles;
    return index < MACHINE_MAX_GPUS ? (unsigned)index : MACHINE_MAX_GPUS;
}

struct gpu *device_gpu(nvmlDevice_t device)
{
    return machine_gpu(library_machine(), device_index(device));
}

static nvmlReturn_t check(unsigned index, const void *output)
{
    if (!output || index >= library_machine()->state->gpu_count)
        return NVML_ERROR_INVALID_ARGUMENT;
    return machine_gpu_is_lost(library_machine(), index) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t device_enter(nvmlDevice_t device, const void *output)
{
    TRY(library_enter());
    return check(device_index(device), output);
}

static nvmlReturn_t hand_out(unsigned index, nvmlDevice_t *device)
{
    TRY(check(index, device));
    *device = device_handle(index);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *deviceCount)
{
    TRY(library_enter());
    if (!deviceCount)
        return NVML_ERROR_INVALID_ARGUMENT;
    *deviceCount = library_machine()->state->gpu_count;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
    TRY(library_enter());
    return hand_out(index, device);
}

/* As nvml.h warns, the search attaches the GPUs on its way, and fails at one that is lost. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    TRY(library_enter());
    if (!uuid)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < library_machine()->state->gpu_count; i++) {
        char text[IDENTITY_UUID_SIZE];
        TRY(check(i, device));
        identity_uuid(machine_gpu(library_machine(), i), text);
        if (strcmp(text, uuid) == 0)
            return hand_out(i, device);
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *pciBusId, nvmlDevice_t *device)
{
    TRY(library_enter());
    if (!pciBusId)
        return NVML_ERROR_INVALID_ARGUMENT;
    int index = identity_find_pci(library_machine(), pciBusId);
    return index < 0 ? NVML_ERROR_NOT_FOUND : hand_out((unsigned)index, device);
}

nvmlReturn_t nvmlDeviceGetCount(unsigned int *deviceCount)
{
    return nvmlDeviceGetCount_v2(deviceCount);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned int index, nvmlDevice_t *device)
{
    return nvmlDeviceGetHandleByIndex_v2(index, device);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *pciBusId, nvmlDevice_t *device)
{
    return nvmlDeviceGetHandleByPciBusId_v2(pciBusId, device);
}
