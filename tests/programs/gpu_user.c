/* An ordinary CUDA program that knows nothing of AGA.
 *
 *     gpu_user list    prints the UUID of each device that it sees
 *     gpu_user         takes memory on device 0, prints "PID UUID", and stays until its input ends
 *     gpu_user hidden  the same, with a memory map that its own user cannot read
 *     gpu_user MS      the same, but stays for that many milliseconds
 */
#include <cuda.h>
#include <err.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define CHECK(call) check(call, #call)

static void check(CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        errx(EXIT_FAILURE, "%s: error %d", call, result);
}

static void print_uuid(int ordinal)
{
    CUdevice device;
    CUuuid uuid;

    CHECK(cuDeviceGet(&device, ordinal));
    CHECK(cuDeviceGetUuid(&uuid, device));
    printf("GPU");
    for (int i = 0; i < 16; i++)
        printf("%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "",
               (unsigned char)uuid.bytes[i]);
    printf("\n");
    fflush(stdout);
}

static void list(void)
{
    int count = 0;

    if (cuInit(0) != CUDA_ERROR_NO_DEVICE)
        CHECK(cuDeviceGetCount(&count));
    for (int ordinal = 0; ordinal < count; ordinal++)
        print_uuid(ordinal);
}

static void occupy(void)
{
    CUdevice device;
    CUcontext context;
    CUdeviceptr block;

    CHECK(cuInit(0));
    CHECK(cuDeviceGet(&device, 0));
    CHECK(cuDevicePrimaryCtxRetain(&context, device));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuMemAlloc(&block, 8 << 20));
    printf("%d ", getpid());
    print_uuid(0);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "list") == 0) {
        list();
        return EXIT_SUCCESS;
    }
    bool hidden = argc > 1 && strcmp(argv[1], "hidden") == 0;
    if (hidden)
        prctl(PR_SET_DUMPABLE, 0);
    occupy();
    if (argc > 1 && !hidden)
        poll(NULL, 0, (int)strtol(argv[1], NULL, 10));
    while ((argc == 1 || hidden) && getchar() != EOF)
        continue;
    return EXIT_SUCCESS;
}
