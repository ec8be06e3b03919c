/* Legacy IPC. A handle names the exporter's descriptor for the pages, which /proc can open. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "driver/context.h"
#include "driver/pages.h"
#include "driver/queue.h"
#include "driver/region.h"

struct handle {
    pid_t pid;
    int file;
    ino_t inode;
    size_t size;
    uint8_t uuid[GPU_UUID_BYTES];
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    CUcontext context;
    struct stat status;
    DRIVER_ENTER();
    TRY(context_current(&context));
    struct region *region = region_at(dptr);
    REQUIRE(pHandle && region && region->type == REGION_DEVICE);
    if (region->file < 0)
        TRY(pages_share(region->data, round_up(region->object.size, pages_size()), &region->file));
    if (fstat(region->file, &status) < 0)
        return CUDA_ERROR_MAP_FAILED;
    struct handle handle = {getpid(), region->file, status.st_ino, region->object.size, {0}};
    memcpy(handle.uuid, device_gpu(region->device)->uuid, sizeof handle.uuid);
    memset(pHandle, 0, sizeof *pHandle);
    memcpy(pHandle, &handle, sizeof handle);
    return CUDA_SUCCESS;
}

static CUresult import(CUcontext context, const struct handle *handle, int file,
                       CUdeviceptr *address)
{
    CUdevice device;
    struct stat status;
    struct region *region;
    if (fstat(file, &status) < 0 || status.st_ino != handle->inode)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(device_with_uuid(handle->uuid, &device));
    TRY(region_allocate(REGION_IMPORTED, context, location_of(device), handle->size, &region));
    CUresult result = pages_attach(region->data, handle->size, file, PROT_READ | PROT_WRITE);
    if (result == CUDA_SUCCESS)
        *address = region->object.start;
    else
        object_destroy(&region->object);
    return result;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pdptr, CUipcMemHandle opaque, unsigned int Flags)
{
    CUcontext context;
    struct handle handle;
    char path[64];
    DRIVER_ENTER();
    TRY(context_current(&context));
    REQUIRE(pdptr && Flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    memcpy(&handle, &opaque, sizeof handle);
    if (handle.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.file);
    int file = open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file < 0)
        return CUDA_ERROR_INVALID_HANDLE;
    CUresult result = import(context, &handle, file, pdptr);
    close(file);
    return result;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    DRIVER_ENTER();
    struct region *region = region_at(dptr);
    REQUIRE(region && region->type == REGION_IMPORTED && region->object.start == dptr);
    queue_synchronize(region->object.context);
    REQUIRE(region == region_at(dptr));
    object_destroy(&region->object);
    return CUDA_SUCCESS;
}
