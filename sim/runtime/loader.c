/* Finding the driver by the route that NVIDIA's runtime takes, so an interposer is in the path. */
#include <dlfcn.h>
#include <pthread.h>

#include "runtime/runtime.h"

struct driver driver;

static cudaError_t loaded = cudaErrorInsufficientDriver;
static CUresult started;

static const struct {
    const char *name;
    void **slot;
} wanted[] = {
    {"cuGetProcAddress", (void **)&driver.cuGetProcAddress},
#define CALL(name) {#name, (void **)&driver.name},
#define CALL_AS(name, symbol) {#name, (void **)&driver.name},
#include "runtime/driver_calls.def"
};

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return;
    *(void **)&driver.cuGetProcAddress = dlsym(library, "cuGetProcAddress_v2");
    if (!driver.cuGetProcAddress)
        return;
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++)
        if (driver.cuGetProcAddress(wanted[i].name, wanted[i].slot, CUDART_VERSION,
                                    CU_GET_PROC_ADDRESS_DEFAULT, NULL) != CUDA_SUCCESS ||
            !*wanted[i].slot)
            return;
    loaded = cudaSuccess;
}

cudaError_t driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return report(loaded);
}

static void start(void)
{
    started = driver.cuInit(0);
}

cudaError_t driver_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(driver_load());
    pthread_once(&once, start);
    return report(started);
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    REQUIRE(runtimeVersion);
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    REQUIRE(driverVersion);
    *driverVersion = 0;
    return driver_load() ? cudaSuccess : report(driver.cuDriverGetVersion(driverVersion));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **funcPtr,
                                             unsigned int cudaVersion, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *driverStatus)
{
    CUdriverProcAddressQueryResult status;
    TRY(driver_start());
    TRY(driver.cuGetProcAddress(symbol, funcPtr, (int)cudaVersion, flags, &status));
    if (driverStatus)
        *driverStatus = (enum cudaDriverEntryPointQueryResult)status;
    return cudaSuccess;
}
