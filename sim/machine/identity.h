/* What a simulated GPU and its driver call themselves, the same through CUDA and NVML. */
#pragma once

#include "machine/machine.h"

#define IDENTITY_MODEL "AGA Simulated GPU"
#define IDENTITY_DRIVER_VERSION "595.00"

enum {
    IDENTITY_CUDA_VERSION = 13020,
    IDENTITY_COMPUTE_MAJOR = 8,
    IDENTITY_COMPUTE_MINOR = 0,
    IDENTITY_NAME_SIZE = 64,
    IDENTITY_UUID_SIZE = sizeof "GPU-01234567-89ab-cdef-0123-456789abcdef",
};

void identity_name(const struct gpu *gpu, char text[IDENTITY_NAME_SIZE]);
void identity_uuid(const struct gpu *gpu, char text[IDENTITY_UUID_SIZE]);

/* Every GPU is device 0, function 0, on a bus of its own in domain 0. */
unsigned identity_pci_bus(unsigned index);

/* Returns the index of the GPU at "[domain:]bus:device[.function]", or -1. */
int identity_find_pci(const struct machine *machine, const char *address);
