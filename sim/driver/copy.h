/* Checking a copy or a fill, and making work of it for a stream or a graph. */
#pragma once

#include "driver/queue.h"

enum side {
    HOST,
    DEVICE, /* which includes pinned memory, since the device can address it */
    EITHER,
};

/* One end of a copy, as the program names it. */
struct operand {
    uintptr_t address;
    enum side side;
    size_t pitch;
};

/* Reads the `src` or `dst` of a CUDA_MEMCPY2D or CUDA_MEMCPY3D. */
#define COPY_OPERAND(request, end, operand)                                                \
    copy_operand((request)->end##MemoryType, (request)->end##Host, (request)->end##Device, \
                 (request)->end##Pitch, (request)->end##XInBytes, (request)->end##Y, operand)

CUresult copy_operand(CUmemorytype type, const void *host, CUdeviceptr device, size_t pitch,
                      size_t x, size_t y, struct operand *operand);

CUresult copy_prepare(CUcontext context, struct operand to, struct operand from, size_t size,
                      size_t rows, struct work *work);
CUresult fill_prepare(CUcontext context, const CUDA_MEMSET_NODE_PARAMS *fill, struct work *work);
