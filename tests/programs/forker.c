/* Threads allocate, ask and fork all at once. The driver refuses each child, which must not hang on
 * a lock that another thread held when it was forked. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define THREADS 3
#define FORKS 20

static struct workload work;
static atomic_int refused;

static void be_child(CUdeviceptr block)
{
    CUcontext context;
    size_t size;

    _exit(cuMemFree(block) && cuMemAlloc(&block, MIB) && cuMemGetInfo(&size, &size) &&
                  workload_spin(&work, 0) && cuCtxSynchronize() &&
                  cuDevicePrimaryCtxRetain(&context, 0)
              ? EXIT_SUCCESS
              : EXIT_FAILURE);
}

static void *run(void *unused)
{
    CHECK(cuCtxSetCurrent(work.context));
    for (int i = 0; i < FORKS; i++) {
        CUdeviceptr block;
        size_t size;
        int status;

        CHECK(cuMemAlloc(&block, 4 * MIB));
        CHECK(cuMemGetInfo(&size, &size));

        pid_t child = fork();
        if (child == 0)
            be_child(block);
        CHECK(cuMemFree(block));
        refused += waitpid(child, &status, 0) == child && status == 0;
    }
    return unused;
}

int main(void)
{
    pthread_t threads[THREADS];

    CHECK(workload_begin(&work));
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, run, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    printf("%d children were refused\n", refused);
    return EXIT_SUCCESS;
}
