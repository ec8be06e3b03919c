/* Who has called the driver: PyTorch, or another library in the same process. */
#pragma once

#include <stdbool.h>

struct caller {
    /* The file name of the nearest caller that is not NVIDIA's or the system's. NULL if that is
     * PyTorch or libaga, or if there is none, as in NCCL's own threads. Good during the call. */
    const char *library;
    bool is_direct;       /* none of NVIDIA's libraries is in between */
    bool is_from_runtime; /* the shared CUDA runtime is in between, and may hold its locks */
};

/* Reads the calling thread's stack, which takes some microseconds. */
struct caller callers_find(void);
