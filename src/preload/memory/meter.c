#include "preload/memory/meter.h"

#include <nvml.h>
#include <pthread.h>
#include <unistd.h>

#include "common/gpu_set.h"
#include "common/text.h"
#include "gpu/assumptions.h"
#include "gpu/uuid.h"
#include "preload/real.h"
#include "preload/thread.h"

#define PROCESSES_MAX 1024

/* The versions with records of one size in every driver, which nvml.h may leave out. */
typedef nvmlReturn_t list_function(nvmlDevice_t, unsigned *count, nvmlProcessInfo_v2_t *);

/* Belongs to the reader thread until that has been joined. */
static struct {
    char uuid[GPU_UUID_SIZE];
    char bus[NVML_DEVICE_PCI_BUS_ID_BUFFER_SIZE];
    struct reading reading;
} request;

static void find_self(const char *list, nvmlDevice_t device, struct reading *reading)
{
    static nvmlProcessInfo_v2_t processes[PROCESSES_MAX];
    list_function *fill = (list_function *)real_symbol(list, true);
    unsigned count = PROCESSES_MAX;

    if (!fill || fill(device, &count, processes) != NVML_SUCCESS)
        return;
    for (unsigned i = 0; i < count && i < PROCESSES_MAX; i++) {
        if (processes[i].pid == (unsigned)getpid() &&
            processes[i].usedGpuMemory != (unsigned long long)NVML_VALUE_NOT_AVAILABLE) {
            reading->listed = true;
            reading->own = processes[i].usedGpuMemory;
        }
    }
}

/* A search by UUID opens other GPUs, which keeps them from being reset, and fails if one of them is
 * lost. So it is the last resort, and the way to a MIG instance. */
static bool find_device(nvmlDevice_t *device)
{
    char uuid[GPU_UUID_SIZE] = "";

    if (REAL(nvmlDeviceGetHandleByPciBusId_v2)(request.bus, device) != NVML_SUCCESS)
        return REAL(nvmlDeviceGetHandleByUUID)(request.uuid, device) == NVML_SUCCESS;
    if (REAL(nvmlDeviceGetUUID)(*device, uuid, sizeof uuid) == NVML_SUCCESS &&
        uuid_equal(uuid, request.uuid))
        return true;
    text_copy(uuid, sizeof uuid, "MIG-");
    text_append(uuid, sizeof uuid, "%s", uuid_digits(request.uuid));
    return REAL(nvmlDeviceGetHandleByUUID)(uuid, device) == NVML_SUCCESS;
}

static void *take_reading(void *unused)
{
    static bool started;
    nvmlDevice_t device;
    nvmlMemory_t memory;

    started = started || REAL(nvmlInit_v2)() == NVML_SUCCESS;
    if (!started || !find_device(&device))
        return unused;
    find_self("nvmlDeviceGetComputeRunningProcesses_v2", device, &request.reading);
    if (!request.reading.listed)
        find_self("nvmlDeviceGetMPSComputeRunningProcesses_v2", device, &request.reading);
    if (REAL(nvmlDeviceGetMemoryInfo)(device, &memory) == NVML_SUCCESS)
        request.reading.used = memory.used;
    return unused;
}

struct reading meter_read(CUdevice device, const char *uuid)
{
    static pthread_t reader;
    static bool hung;
    struct timespec deadline;

    if (hung && pthread_tryjoin_np(reader, NULL) != 0)
        return (struct reading){0};
    hung = false;
    text_copy(request.uuid, sizeof request.uuid, uuid);
    if (REAL(cuDeviceGetPCIBusId)(request.bus, sizeof request.bus, device) != CUDA_SUCCESS)
        request.bus[0] = '\0';
    request.reading = (struct reading){0};
    if (thread_start(&reader, take_reading) < 0)
        return (struct reading){0};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += ASSUMED_SURVEY_MS / 1000;
    hung = pthread_timedjoin_np(reader, NULL, &deadline) != 0;
    return hung ? (struct reading){0} : request.reading;
}
