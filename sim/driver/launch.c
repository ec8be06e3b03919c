/* Launching kernels and host functions. */
#include <string.h>

#include "driver/context.h"
#include "driver/module.h"
#include "driver/region.h"
#include "driver/stream.h"

enum {
    MOST_WORDS = 2, /* the parameters of the kernels that read theirs */
};

struct range {
    uint64_t address;
    uint64_t size;
};

static bool within(CUdevice device, unsigned value, CUdevice_attribute limit)
{
    return value > 0 && value <= (unsigned)device_attribute(device, limit);
}

static CUresult check_shape(CUdevice device, const CUlaunchConfig *config)
{
    REQUIRE(within(device, config->gridDimX, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X));
    REQUIRE(within(device, config->gridDimY, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y));
    REQUIRE(within(device, config->gridDimZ, CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z));
    REQUIRE(within(device, config->blockDimX, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X));
    REQUIRE(within(device, config->blockDimY, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y));
    REQUIRE(within(device, config->blockDimZ, CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z));
    REQUIRE(within(device, config->blockDimX * config->blockDimY * config->blockDimZ,
                   CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
    REQUIRE(config->sharedMemBytes == 0 || within(device, config->sharedMemBytes,
                                                  CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK));
    return CUDA_SUCCESS;
}

static CUresult read_packed_words(void **extra, unsigned count, uint64_t *words)
{
    const void *buffer = NULL;
    const size_t *size = NULL;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            buffer = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = extra[1];
        else
            return CUDA_ERROR_INVALID_VALUE;
    }
    REQUIRE(buffer && size && *size >= count * sizeof *words);
    memcpy(words, buffer, count * sizeof *words);
    return CUDA_SUCCESS;
}

static CUresult read_words(CUfunction function, void **parameters, void **extra, uint64_t *words)
{
    REQUIRE(!(parameters && extra));
    REQUIRE(function->parameters == 0 || parameters || extra);
    if (function->behaviour == KERNEL_EMPTY)
        return CUDA_SUCCESS;
    if (extra)
        return read_packed_words(extra, function->parameters, words);
    for (unsigned i = 0; i < function->parameters; i++) {
        REQUIRE(parameters[i]);
        memcpy(&words[i], parameters[i], sizeof *words);
    }
    return CUDA_SUCCESS;
}

static char *reach(CUcontext context, struct range range)
{
    const struct region *region = region_at(range.address);
    if (!region)
        return NULL;
    CUcontext owner = region->object.context;
    if (region->type == REGION_DEVICE && owner != context && !(context->peers >> owner->device & 1))
        return NULL;
    return region_data(region, range.address, range.size);
}

/*
 * The kernel that lets the CPU stand in for a GPU. It waits for its stream, then replaces the
 * address of each range by that of its bytes, for the caller to compute on. A range that a real
 * kernel could not touch is an illegal address.
 */
static CUresult locate(CUstream stream, struct range *ranges, uint64_t count)
{
    CUcontext context = stream->object.context;
    TRY(queue_submit(stream, &(struct work){.kind = WORK_KERNEL}, SUBMIT_AND_WAIT));
    for (uint64_t i = 0; i < count; i++) {
        ranges[i].address = (uintptr_t)reach(context, ranges[i]);
        if (!ranges[i].address)
            context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    return context->fault;
}

static CUresult launch(const CUlaunchConfig *config, CUstream stream, CUfunction function,
                       void **parameters, void **extra)
{
    uint64_t words[MOST_WORDS] = {0};
    TRY(stream_resolve(&stream));
    if (!object_find(function, OBJECT_FUNCTION) ||
        function->object.context != stream->object.context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(check_shape(stream->object.context->device, config));
    TRY(read_words(function, parameters, extra, words));
    if (function->behaviour == KERNEL_LOCATE) {
        REQUIRE(words[0] || words[1] == 0);
        return locate(stream, (struct range *)words[0], words[1]);
    }
    return queue_submit(stream, &(struct work){.kind = WORK_KERNEL, .duration = words[0]},
                        SUBMIT_ASYNC);
}

static CUresult launch_ex(const CUlaunchConfig *config, CUstream null_stream, CUfunction function,
                          void **parameters, void **extra)
{
    REQUIRE(config && (config->numAttrs == 0 || config->attrs));
    return launch(config, STREAM(config->hStream), function, parameters, extra);
}

BOTH_FLAVOURS(cuLaunchKernel, _ptsz,
              (CUfunction f, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
               unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
               void **parameters, void **extra),
              launch(&(CUlaunchConfig){grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                                       NULL, NULL, 0},
                     STREAM(stream), f, parameters, extra))
BOTH_FLAVOURS(cuLaunchKernelEx, _ptsz,
              (const CUlaunchConfig *config, CUfunction f, void **parameters, void **extra),
              launch_ex(config, null_stream, f, parameters, extra))

static CUresult call_later(CUstream stream, CUhostFn function, void *data)
{
    TRY(stream_resolve(&stream));
    REQUIRE(function);
    struct work work = {.kind = WORK_CALL, .call = {.function = function, .data = data}};
    return queue_submit(stream, &work, SUBMIT_ASYNC);
}

static CUresult add_callback(CUstream handle, CUstream stream, CUstreamCallback callback,
                             void *data, unsigned flags)
{
    TRY(stream_resolve(&stream));
    REQUIRE(callback && flags == 0);
    struct work work = {.kind = WORK_CALL,
                        .call = {.callback = callback, .handle = handle, .data = data}};
    return queue_submit(stream, &work, SUBMIT_ASYNC);
}

BOTH_FLAVOURS(cuLaunchHostFunc, _ptsz, (CUstream stream, CUhostFn function, void *data),
              call_later(STREAM(stream), function, data))
BOTH_FLAVOURS(cuLaunchHostFunc_v2, _ptsz,
              (CUstream stream, CUhostFn function, void *data, unsigned mode),
              mode <= CU_HOST_TASK_SPINWAIT ? call_later(STREAM(stream), function, data)
                                            : CUDA_ERROR_INVALID_VALUE)
BOTH_FLAVOURS(cuStreamAddCallback, _ptsz,
              (CUstream stream, CUstreamCallback callback, void *data, unsigned flags),
              add_callback(stream, STREAM(stream), callback, data, flags))
