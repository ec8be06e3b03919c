#include "gpu/driver.h"

#include "common/array.h"
#include "common/text.h"

#define DRIVER_SYMBOL(name) {#name, offsetof(struct driver, name)},

int driver_load(struct driver *driver, struct problem *problem)
{
    static const struct symbol symbols[] = {DRIVER_FUNCTIONS(DRIVER_SYMBOL)};

    return symbols_load("libcuda.so.1", symbols, COUNT_OF(symbols), driver, problem);
}

int driver_check(const struct driver *driver, CUresult result, const char *what,
                 struct problem *problem)
{
    const char *name = NULL;

    if (result == CUDA_SUCCESS)
        return 0;
    driver->cuGetErrorName(result, &name);
    return problem_set(problem, "%s failed with %s (%d)", what, name ? name : "an error", result);
}

void driver_format_uuid(const CUuuid *uuid, char text[GPU_UUID_SIZE])
{
    text_copy(text, GPU_UUID_SIZE, "GPU");
    for (size_t i = 0; i < sizeof uuid->bytes; i++) {
        bool group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

        text_append(text, GPU_UUID_SIZE, "%s%02x", group ? "-" : "", (unsigned char)uuid->bytes[i]);
    }
}

int driver_list(const struct driver *driver, struct driver_devices *devices,
                struct problem *problem)
{
    CUresult started = driver->cuInit(0);
    int count = 0;

    devices->count = 0;
    if (started == CUDA_ERROR_NO_DEVICE)
        return 0;
    if (driver_check(driver, started, "cuInit", problem) < 0 ||
        driver_check(driver, driver->cuDeviceGetCount(&count), "cuDeviceGetCount", problem) < 0)
        return -1;
    for (int ordinal = 0; ordinal < count && ordinal < GPU_MAX; ordinal++) {
        CUdevice device;
        CUuuid uuid;

        if (driver_check(driver, driver->cuDeviceGet(&device, ordinal), "cuDeviceGet", problem) <
                0 ||
            driver_check(driver, driver->cuDeviceGetUuid_v2(&uuid, device), "cuDeviceGetUuid",
                         problem) < 0)
            return -1;
        driver_format_uuid(&uuid, devices->uuids[devices->count++]);
    }
    return 0;
}
