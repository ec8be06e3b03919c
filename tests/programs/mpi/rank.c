/* An MPI rank that takes a context on GPU (rank % count). Once all have theirs, each prints
 * "RANK GPUS MPS JOB". With an argument, it then runs a kernel for that many seconds. */
#include <cuda.h>
#include <err.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "../kernels.h"

#define CHECK(call) ((call) == 0 ? (void)0 : errx(EXIT_FAILURE, "%s failed", #call))

static void spin(uint64_t ns)
{
    CUmodule module;
    CUfunction kernel;

    CHECK(cuModuleLoadData(&module, KERNELS_PTX));
    CHECK(cuModuleGetFunction(&kernel, module, "spin"));
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&ns}, NULL));
}

int main(int argc, char **argv)
{
    const char *job = getenv("AGA_JOB_ID");
    CUcontext context;
    int rank;
    int gpus;
    int mps;

    CHECK(MPI_Init(&argc, &argv));
    CHECK(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    CHECK(cuInit(0));
    CHECK(cuDeviceGetCount(&gpus));
    CHECK(cuDeviceGetAttribute(&mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, rank % gpus));
    CHECK(cuDevicePrimaryCtxRetain(&context, rank % gpus));
    CHECK(cuCtxSetCurrent(context));
    if (argc > 1)
        spin(strtoull(argv[1], NULL, 10) * 1000000000);
    CHECK(MPI_Barrier(MPI_COMM_WORLD));
    printf("%d %d %d %s\n", rank, gpus, mps, job ? job : "none");
    fflush(stdout);
    /* After a failure it stays, as a rank would that has yet to look. */
    cuCtxSynchronize();
    CHECK(MPI_Finalize());
    return EXIT_SUCCESS;
}
