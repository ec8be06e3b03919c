/*
 * What the files of the simulated runtime share.
 *
 * It knows nothing of the simulated machine: like NVIDIA's it is a layer over whichever
 * libcuda.so.1 the loader finds. Driver and runtime number their results alike, so inside this
 * library a result is an int. It is built twice, from the headers of CUDA 12 and of CUDA 13.
 */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdbool.h>
#include <stdint.h>

/* Returns from the calling function if `call` fails, leaving that as the thread's last error. */
#define TRY(call)                   \
    do {                            \
        int failure = (int)(call);  \
        if (failure)                \
            return report(failure); \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? cudaSuccess : cudaErrorInvalidValue)

struct driver {
    __typeof__(cuGetProcAddress) *cuGetProcAddress;
#define CALL(name) __typeof__(name) *(name);
#define CALL_AS(name, symbol) __typeof__(symbol) *(name);
#include "runtime/driver_calls.def"
#undef CALL
#undef CALL_AS
};

/* Valid once driver_load() has succeeded. */
extern struct driver driver;

/* Returns `result`, having made it the thread's last error if it is one. */
cudaError_t report(int result);

/* Each of these includes the ones before it. */
cudaError_t driver_load(void);
cudaError_t driver_start(void);
cudaError_t context_bind(void); /* gives the thread a context if it has none */

/* Starts the driver, and binds a context only if the stream is a default one, which needs it. */
cudaError_t context_bind_for(cudaStream_t stream);

/* Makes the device's primary context exist. */
cudaError_t context_primary(int device, CUcontext *context);
