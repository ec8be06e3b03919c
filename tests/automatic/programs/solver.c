/* A library that knows nothing of PyTorch or of AGA, and finds CUDA only when it is first used. */
#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>

int by_driver(void);
int by_runtime(const char *name);
int in_thread(void);

/* Like most, it takes device 0. */
int by_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*start)(unsigned) = (int (*)(unsigned))dlsym(driver, "cuInit");
    int (*retain)(void **, int) = (int (*)(void **, int))dlsym(driver, "cuDevicePrimaryCtxRetain");
    void *context;

    return start(0) ?: retain(&context, 0);
}

/* The runtime is the one that PyTorch has loaded. */
int by_runtime(const char *name)
{
    void *runtime = dlopen(name, RTLD_NOW);
    int (*choose)(int) = (int (*)(int))dlsym(runtime, "cudaSetDevice");
    int (*allocate)(void **, size_t) = (int (*)(void **, size_t))dlsym(runtime, "cudaMalloc");
    void *memory;

    return choose(0) ?: allocate(&memory, 1);
}

static void *work(void *result)
{
    *(int *)result = by_driver();
    return NULL;
}

int in_thread(void)
{
    pthread_t thread;
    int result = -1;

    pthread_create(&thread, NULL, work, &result);
    pthread_join(thread, NULL);
    return result;
}
