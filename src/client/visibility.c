#include "client/visibility.h"

#include <ctype.h>
#include <string.h>

#include "client/handle.h"
#include "common/text.h"
#include "common/variables.h"
#include "gpu/driver.h"

static int list_devices(struct driver_devices *devices, struct problem *problem)
{
    struct driver driver;

    return driver_load(&driver, problem) < 0 ? -1 : driver_list(&driver, devices, problem);
}

/* Indices count in CUDA's order, which only the driver knows, unless agarun wrote them. */
const char *visibility_mask(char buffer[GPU_LIST_SIZE])
{
    const char *mask = session_visible();
    struct driver_devices devices;
    struct problem ignored;

    if (!mask || !isdigit((unsigned char)*mask) || variables_equal(VAR_JOB_VISIBLE, mask) ||
        list_devices(&devices, &ignored) < 0)
        return mask;
    buffer[0] = '\0';
    for (int ordinal = 0; ordinal < devices.count; ordinal++)
        text_append_item(buffer, GPU_LIST_SIZE, devices.uuids[ordinal]);
    return devices.count ? buffer : mask;
}

int aga_cuda_ordinal(const char *uuid)
{
    struct driver_devices devices;

    if (!uuid)
        return handle_fail(AGA_INVALID, "the UUID is NULL; get one from aga_gpu_uuid()");
    if (list_devices(&devices, handle_problem()) < 0)
        return AGA_NO_DEVICE;
    for (int ordinal = 0; ordinal < devices.count; ordinal++) {
        if (strcmp(devices.uuids[ordinal], uuid) == 0)
            return ordinal;
    }
    return handle_fail(AGA_NO_DEVICE,
                       "CUDA does not show %s to this process; check what " VAR_CUDA_VISIBLE
                       " was when CUDA started",
                       uuid);
}
