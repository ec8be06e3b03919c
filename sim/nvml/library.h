/* What the files of the simulated NVML share. */
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "machine/machine.h"

/* Returns from the calling function if `call` fails. */
#define TRY(call)                      \
    do {                               \
        nvmlReturn_t failure = (call); \
        if (failure != NVML_SUCCESS)   \
            return failure;            \
    } while (0)

#define NO_INSTANCE 0xFFFFFFFFU
#define POLL_INTERVAL_NS (2 * NS_PER_MS)

/* Valid once library_enter() has succeeded. */
const struct machine *library_machine(void);

/* Begins every call. Blocks while NVML is set to hang. */
nvmlReturn_t library_enter(void);

nvmlReturn_t library_copy_text(char *buffer, unsigned length, const char *text);

/* Begins every call about a device: checks the handle and `output`, and that it is not lost. */
nvmlReturn_t device_enter(nvmlDevice_t device, const void *output);

/* The same for a call that takes no MIG instance. */
nvmlReturn_t card_enter(nvmlDevice_t device, const void *output);

/* The same for a question that an ordinary user may ask of an instance, but not of its card. */
nvmlReturn_t part_enter(nvmlDevice_t device, const void *output);

/* Lets go of the GPUs whose handles were fetched. */
void device_detach_all(void);

/* A handle is the GPU's index and nothing more. */
unsigned device_index(nvmlDevice_t device);
nvmlDevice_t device_handle(unsigned index);
struct gpu *device_gpu(nvmlDevice_t device);
unsigned device_instance_id(nvmlDevice_t device);
