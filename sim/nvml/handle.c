/* Finding a GPU: by index, UUID or PCI address. */
#include <pthread.h>
#include <string.h>

#include "machine/handles.h"
#include "machine/identity.h"
#include "nvml/library.h"

static char handles[MACHINE_MAX_GPUS];
static void *_Atomic attachments[MACHINE_MAX_GPUS];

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
    if (!output || index >= machine_device_count(library_machine()))
        return NVML_ERROR_INVALID_ARGUMENT;
    if (machine_gpu_is_hidden(library_machine(), index))
        return NVML_ERROR_NO_PERMISSION;
    return machine_gpu_is_lost(library_machine(), index) ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
}

nvmlReturn_t device_enter(nvmlDevice_t device, const void *output)
{
    TRY(library_enter());
    return check(device_index(device), output);
}

nvmlReturn_t card_enter(nvmlDevice_t device, const void *output)
{
    TRY(device_enter(device, output));
    return device_gpu(device)->is_instance ? NVML_ERROR_INVALID_ARGUMENT : NVML_SUCCESS;
}

nvmlReturn_t part_enter(nvmlDevice_t device, const void *output)
{
    TRY(device_enter(device, output));
    return device_gpu(device)->instances ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}

static void attach(unsigned index)
{
    unsigned card = machine_card(library_machine(), index);
    if (!attachments[card])
        handle_close(atomic_exchange(&attachments[card], handle_open(library_machine(), card)));
}

void device_detach_all(void)
{
    for (unsigned card = 0; card < MACHINE_MAX_GPUS; card++)
        handle_close(atomic_exchange(&attachments[card], NULL));
}

/* A child does not inherit these mappings, so it must not unmap what is later mapped there. */
static void forget_attachments(void)
{
    for (unsigned card = 0; card < MACHINE_MAX_GPUS; card++)
        attachments[card] = NULL;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_attachments);
}

static nvmlReturn_t hand_out(unsigned index, nvmlDevice_t *device)
{
    TRY(check(index, device));
    attach(index);
    *device = device_handle(index);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *deviceCount)
{
    TRY(library_enter());
    if (!deviceCount)
        return NVML_ERROR_INVALID_ARGUMENT;
    *deviceCount = machine_card_count(library_machine());
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
    TRY(library_enter());
    if (index >= machine_card_count(library_machine()))
        return NVML_ERROR_INVALID_ARGUMENT;
    return hand_out(index, device);
}

/* As nvml.h warns, the search attaches the GPUs on its way, and fails at one that is lost. */
nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
    TRY(library_enter());
    if (!uuid)
        return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < machine_device_count(library_machine()); i++) {
        char text[IDENTITY_UUID_SIZE];
        if (machine_gpu_is_hidden(library_machine(), i))
            continue;
        TRY(check(i, device));
        attach(i);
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
