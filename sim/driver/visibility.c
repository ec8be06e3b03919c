/*
 * CUDA_DEVICE_ORDER and CUDA_VISIBLE_DEVICES.
 *
 * The default order, fastest first, is here the reverse of PCI order, so that code which takes an
 * NVML index for a CUDA ordinal goes wrong.
 */
#include "driver/visibility.h"

#include <stdlib.h>
#include <string.h>

#include "machine/identity.h"

#define UUID_PREFIX "GPU-"

static int find_by_position(const struct machine *machine, bool pci_order, long position)
{
    long count = machine->state->gpu_count;
    if (position < 0 || position >= count)
        return -1;
    return (int)(pci_order ? position : count - 1 - position);
}

static int find_by_uuid_prefix(const struct machine *machine, const char *prefix, size_t length)
{
    int found = -1;
    for (unsigned i = 0; i < machine->state->gpu_count; i++) {
        char uuid[IDENTITY_UUID_SIZE];
        identity_uuid(machine_gpu(machine, i), uuid);
        if (strncmp(uuid, prefix, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = (int)i;
    }
    return found;
}

/* Returns the GPU that the list's first entry names, or -1. Junk after digits is ignored. */
static int find_entry(const struct machine *machine, bool pci_order, const char *list)
{
    if (strncmp(list, UUID_PREFIX, strlen(UUID_PREFIX)) == 0)
        return find_by_uuid_prefix(machine, list, strcspn(list, ","));
    char *end;
    long position = strtol(list, &end, 10);
    return end == list ? -1 : find_by_position(machine, pci_order, position);
}

static CUresult parse_list(const struct machine *machine, bool pci_order, const char *list,
                           unsigned *gpus, int *count)
{
    bool seen[MACHINE_MAX_GPUS] = {false};
    while (list) {
        int gpu = find_entry(machine, pci_order, list);
        if (gpu < 0)
            break;
        if (seen[gpu])
            return CUDA_ERROR_INVALID_DEVICE;
        seen[gpu] = true;
        gpus[(*count)++] = (unsigned)gpu;
        const char *comma = strchr(list, ',');
        list = comma ? comma + 1 : NULL;
    }
    return *count > 0 ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult visibility_resolve(const struct machine *machine, const char *order, const char *visible,
                            unsigned gpus[MACHINE_MAX_GPUS], int *count)
{
    bool pci_order = order && strcmp(order, "PCI_BUS_ID") == 0;
    *count = 0;
    if (visible)
        return parse_list(machine, pci_order, visible, gpus, count);
    for (; *count < (int)machine->state->gpu_count; ++*count)
        gpus[*count] = (unsigned)find_by_position(machine, pci_order, *count);
    return CUDA_SUCCESS;
}
