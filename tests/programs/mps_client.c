/* A CUDA program for a test to work line by line, as a client of MPS. It takes a context on device
 * 0 when it starts, and answers that, and each line, with a CUresult and a number.
 *
 *     start (implied)   its pid
 *     attribute N       that attribute of the device
 *     allocate MIB
 *     launch MS         starts a kernel of that length
 *     synchronize       the milliseconds since the launch
 *     catch SIGNAL      from then on, that signal prints "0 SIGNAL" and no more
 */
#include <cuda.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "kernels.h"

static CUfunction spin;
static long launched_at;

static long now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static CUresult start(void)
{
    CUcontext context = NULL;
    CUmodule module = NULL;
    CUresult result = cuInit(0);

    result = result ? result : cuDevicePrimaryCtxRetain(&context, 0);
    result = result ? result : cuCtxSetCurrent(context);
    result = result ? result : cuModuleLoadData(&module, KERNELS_PTX);
    return result ? result : cuModuleGetFunction(&spin, module, "spin");
}

static void on_signal(int number)
{
    char line[] = {'0', ' ', (char)('0' + number / 10), (char)('0' + number % 10), '\n'};

    if (write(STDOUT_FILENO, line, sizeof line) < 0)
        _exit(EXIT_FAILURE);
}

static CUresult obey(const char *verb, uint64_t argument, int *number)
{
    CUdeviceptr block;
    uint64_t ns = argument * 1000000;

    if (strcmp(verb, "attribute") == 0)
        return cuDeviceGetAttribute(number, (CUdevice_attribute)argument, 0);
    if (strcmp(verb, "allocate") == 0)
        return cuMemAlloc(&block, argument << 20);
    if (strcmp(verb, "launch") == 0) {
        launched_at = now_ms();
        return cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&ns}, NULL);
    }
    if (strcmp(verb, "catch") == 0) {
        sigaction((int)argument,
                  &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, NULL);
        return CUDA_SUCCESS;
    }

    CUresult result = cuCtxSynchronize();
    *number = (int)(now_ms() - launched_at);
    return result;
}

int main(void)
{
    char line[64];

    setlinebuf(stdout);
    printf("%d %d\n", start(), getpid());
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line;
        const char *verb = strsep(&rest, " \n");
        int number = 0;
        CUresult result = obey(verb, rest ? strtoull(rest, NULL, 10) : 0, &number);

        printf("%d %d\n", result, number);
    }
    return EXIT_SUCCESS;
}
