/* Locks a free GPU, "works" on it for a few seconds, and gives it back.
 *
 *     cc lock_gpu.c $(pkg-config --cflags --libs aga) -o lock_gpu
 *     ./lock_gpu first 2 & ./lock_gpu second 2 & ./lock_gpu third 2
 */
#include <aga.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void check(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", aga_last_error());
}

static void wait_for_gpu(aga_t *aga, const char *name)
{
    char standing[256];
    int result = aga_try_acquire(aga);

    if (result == AGA_BUSY) {
        check(aga_enqueue(aga));
        check(aga_describe(aga, standing, sizeof standing));
        printf("%s: %s\n", name, standing);
        result = aga_acquire(aga, AGA_FOREVER);
    }
    check(result);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "lock_gpu";
    unsigned seconds = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : 1;
    char uuid[AGA_UUID_SIZE];
    aga_t *aga;

    setvbuf(stdout, NULL, _IOLBF, 0);
    check(aga_open(&aga, name));
    wait_for_gpu(aga, name);
    check(aga_gpu_uuid(aga, 0, uuid, sizeof uuid));

    int device = aga_cuda_ordinal(uuid);
    check(device);
    printf("%s: has %s, which is CUDA device %d\n", name, uuid, device);

    /* A real program calls cudaSetDevice(device) here, computes, and frees its memory. */
    sleep(seconds);

    printf("%s: done\n", name);
    aga_close(aga);
    return EXIT_SUCCESS;
}
