/* aga-subject: a CUDA program that does as doctor says, so that doctor can watch it through NVML,
 * kill it, and survive whatever the driver does to it. */
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/variables.h"
#include "doctor/subject/subject.h"

#define CHECK(call) driver_check(&driver, driver.call, #call, problem)

static CUdevice device;
static CUdeviceptr block;

static int make_context(struct problem *problem)
{
    CUcontext context;

    if (CHECK(cuDeviceGet(&device, 0)) < 0 || CHECK(cuDevicePrimaryCtxRetain(&context, device)) < 0)
        return -1;
    return CHECK(cuCtxSetCurrent(context));
}

static int round_trip(CUdeviceptr address, struct problem *problem)
{
    uint64_t written = ~address;
    uint64_t read = 0;

    if (CHECK(cuMemcpyHtoD_v2(address, &written, sizeof written)) < 0 ||
        CHECK(cuMemcpyDtoH_v2(&read, address, sizeof read)) < 0)
        return -1;
    return read == written ? 0 : problem_set(problem, "data came back changed");
}

static int allocate(uint64_t bytes, struct problem *problem)
{
    if (CHECK(cuMemAlloc_v2(&block, bytes)) < 0 || round_trip(block, problem) < 0)
        return -1;
    return round_trip(block + bytes - sizeof(uint64_t), problem);
}

static int use_in_child(struct problem *problem)
{
    pid_t child = fork();
    int status;

    if (child == 0)
        _exit(CHECK(cuInit(0)) < 0 || make_context(problem) < 0);
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
        return problem_set(problem, "the child could not make a context");
    return 0;
}

static int obey(const struct order *order, struct order_result *result)
{
    struct problem *problem = &result->problem;

    if (driver_load(&driver, problem) < 0)
        return -1;
    switch (order->type) {
    case ORDER_RELIST:
        setenv(VAR_CUDA_VISIBLE, "", 1);
        return driver_list(&driver, &result->devices, problem);
    case ORDER_LIST:
        return driver_list(&driver, &result->devices, problem);
    case ORDER_CONTEXT:
        return make_context(problem);
    case ORDER_ALLOCATE:
        return allocate(order->bytes, problem);
    case ORDER_FREE:
        return CHECK(cuMemFree_v2(block));
    case ORDER_DROP_CONTEXT:
        return CHECK(cuDevicePrimaryCtxRelease_v2(device));
    case ORDER_RESOLVE:
        return resolver_try(problem);
    case ORDER_FORK:
        return use_in_child(problem);
    case ORDER_ATTRIBUTE:
        return CHECK(cuDeviceGetAttribute(&result->attribute, order->bytes, device));
    case ORDER_SIZES:
        return CALL(cuMemGetInfo, &result->free, &result->total);
    case ORDER_MAP:
        return mapped_make(order->bytes, problem);
    case ORDER_PARK:
        return mapped_park(problem);
    case ORDER_RESTORE:
        return mapped_restore(&result->ms, problem);
    case ORDER_DESCRIBE:
        return mapped_describe(problem);
    case ORDER_IPC:
        return mapped_share(problem);
    case ORDER_FENCE:
        return work_fence(&result->ms, problem);
    case ORDER_SPIN:
        return work_spin(order->bytes, &result->ms, problem);
    case ORDER_RUNTIME:
        return libraries_try_runtime(order->bytes, problem);
    case ORDER_CUBLAS:
        return libraries_try_cublas(order->bytes, problem);
    }
    return problem_set(problem, "unknown order");
}

int main(void)
{
    static struct order_result result;
    struct order order;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    while (recv(STDIN_FILENO, &order, sizeof order, 0) == sizeof order) {
        result.ms = -1;
        subject_lacks = false;
        result.done = obey(&order, &result) == 0;
        result.lacking = subject_lacks;
        send(STDIN_FILENO, &result, sizeof result, MSG_NOSIGNAL);
    }
    return 0;
}
