/* MPI ranks that share GPUs, each multiplying small and then large matrices with cuBLAS.
 *
 * A small DGEMM fills only part of a GPU, so ranks should gain from overlapping under MPS. A large
 * one fills all of it, so they should not. `make run` tries both ways.
 *
 * This has been compiled and linked, but has never run: there was no GPU to run it on. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check((call) == 0, #call)

static const struct size {
    int order;
    int repeats;
} sizes[] = {{128, 20000}, {4096, 5}};

static void check(int succeeded, const char *what)
{
    if (succeeded)
        return;
    fprintf(stderr, "dgemm: %s failed\n", what);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    exit(EXIT_FAILURE);
}

static double *matrix_on_gpu(int order, double value)
{
    size_t count = (size_t)order * (size_t)order;
    double *host = malloc(count * sizeof *host);
    double *device = NULL;

    check(host != NULL, "malloc");
    for (size_t i = 0; i < count; i++)
        host[i] = value;
    CHECK(cudaMalloc((void **)&device, count * sizeof *host));
    CHECK(cudaMemcpy(device, host, count * sizeof *host, cudaMemcpyHostToDevice));
    free(host);
    return device;
}

static void square(cublasHandle_t blas, struct size size, const double *factor, double *product)
{
    const double one = 1;
    const double zero = 0;
    int n = size.order;

    for (int i = 0; i < size.repeats; i++)
        CHECK(cublasDgemm(blas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, factor, n, factor, n,
                          &zero, product, n));
    CHECK(cudaDeviceSynchronize());
}

/* Returns the seconds until the last rank is done. */
static double measure(cublasHandle_t blas, struct size size)
{
    double *ones = matrix_on_gpu(size.order, 1);
    double *product = matrix_on_gpu(size.order, 0);
    double corner = 0;

    square(blas, (struct size){size.order, 1}, ones, product); /* loads the kernel */
    MPI_Barrier(MPI_COMM_WORLD);

    double began = MPI_Wtime();
    square(blas, size, ones, product);
    MPI_Barrier(MPI_COMM_WORLD);

    double seconds = MPI_Wtime() - began;
    CHECK(cudaMemcpy(&corner, product, sizeof corner, cudaMemcpyDeviceToHost));
    check(corner == size.order, "the check of the product");
    CHECK(cudaFree(ones));
    CHECK(cudaFree(product));
    return seconds;
}

int main(int argc, char **argv)
{
    cublasHandle_t blas = NULL;
    int rank = 0;
    int ranks = 0;
    int gpus = 0;
    int mps = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(cudaGetDeviceCount(&gpus));
    CHECK(cudaSetDevice(rank % gpus));
    CHECK(cudaDeviceGetAttribute(&mps, cudaDevAttrMpsEnabled, rank % gpus));
    CHECK(cublasCreate(&blas));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        double n = sizes[i].order;
        double seconds = measure(blas, sizes[i]);

        if (rank == 0)
            printf("%d ranks on %d GPUs, MPS %-3s  order %4.0f  %8.3f s  %9.1f GFLOP/s\n", ranks,
                   gpus, mps ? "on" : "off", n, seconds,
                   2 * n * n * n * sizes[i].repeats * ranks / seconds / 1e9);
    }
    CHECK(cublasDestroy(blas));
    MPI_Finalize();
    return EXIT_SUCCESS;
}
