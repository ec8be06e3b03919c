/* A CUDA program that takes and returns memory in every way. Each line is one of
 *
 *     KIND BYTES     prints the result, and a number for what it took
 *     give NUMBER    returns that
 *     VERB [NUMBER]  prints the result, and what it found
 */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "workload.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define ROW 4096

struct held {
    const struct kind *kind;
    size_t size;
    CUdeviceptr pointer;
    CUmemGenericAllocationHandle handle;
    CUarray array;
    CUmipmappedArray mipmap;
    CUmemoryPool pool;
    CUgraphExec instance;
    CUmodule module;
    CUcontext context;
};

static struct workload work;
static struct held helds[4096];
static size_t held_count;
static char found[128];

static CUresult take_linear(struct held *it)
{
    return cuMemAlloc(&it->pointer, it->size);
}

static CUresult take_pitched(struct held *it)
{
    size_t pitch;

    return cuMemAllocPitch(&it->pointer, &pitch, ROW - 4, it->size / ROW, 4);
}

static CUresult take_managed(struct held *it)
{
    return cuMemAllocManaged(&it->pointer, it->size, CU_MEM_ATTACH_GLOBAL);
}

static CUresult give_now(struct held *it)
{
    return cuMemFree(it->pointer);
}

static CUresult take_array(struct held *it)
{
    size_t rows = it->size > 64 * MIB ? 16384 : ROW / 4;

    return cuArrayCreate(
        &it->array, &(CUDA_ARRAY_DESCRIPTOR){rows, it->size / 4 / rows, CU_AD_FORMAT_FLOAT, 1});
}

static CUDA_ARRAY3D_DESCRIPTOR volume_of(size_t size)
{
    size_t side = size % MIB ? 16 : 256;

    return (CUDA_ARRAY3D_DESCRIPTOR){side, side, size / (16 * side * side), CU_AD_FORMAT_FLOAT,
                                     4,    0};
}

static CUresult take_volume(struct held *it)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = volume_of(it->size);

    return cuArray3DCreate(&it->array, &shape);
}

static CUresult give_array(struct held *it)
{
    return cuArrayDestroy(it->array);
}

static CUresult take_mipmap(struct held *it)
{
    CUDA_ARRAY3D_DESCRIPTOR shape = volume_of(it->size);

    return cuMipmappedArrayCreate(&it->mipmap, &shape, 1);
}

static CUresult give_mipmap(struct held *it)
{
    return cuMipmappedArrayDestroy(it->mipmap);
}

static CUresult create_at(struct held *it, CUmemLocationType place)
{
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = place};

    it->size += -it->size % (2 * MIB);
    return cuMemCreate(&it->handle, it->size, &properties, 0);
}

static CUresult take_handle(struct held *it)
{
    return create_at(it, CU_MEM_LOCATION_TYPE_DEVICE);
}

static CUresult take_host(struct held *it)
{
    return create_at(it, CU_MEM_LOCATION_TYPE_HOST_NUMA);
}

static CUresult give_handle(struct held *it)
{
    return cuMemRelease(it->handle);
}

/* Only the mapping keeps it. */
static CUresult take_mapped(struct held *it)
{
    CUresult result = take_handle(it);

    if (result != CUDA_SUCCESS)
        return result;
    CHECK(cuMemAddressReserve(&it->pointer, it->size, 0, 0, 0));
    CHECK(cuMemMap(it->pointer, it->size, 0, it->handle, 0));
    return give_handle(it);
}

static CUresult give_mapped(struct held *it)
{
    CHECK(cuMemUnmap(it->pointer, it->size));
    return cuMemAddressFree(it->pointer, it->size);
}

/* Only a handle that was got from the mapping keeps it. */
static CUresult take_retained(struct held *it)
{
    CUresult result = take_mapped(it);

    if (result != CUDA_SUCCESS)
        return result;
    CHECK(cuMemRetainAllocationHandle(&it->handle, (void *)it->pointer));
    return give_mapped(it);
}

static CUresult take_async(struct held *it)
{
    return cuMemAllocAsync(&it->pointer, it->size, work.stream);
}

static CUresult give_async(struct held *it)
{
    return cuMemFreeAsync(it->pointer, work.stream);
}

static CUresult take_pooled(struct held *it)
{
    CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location.type = CU_MEM_LOCATION_TYPE_DEVICE};

    CHECK(cuMemPoolCreate(&it->pool, &properties));

    CUresult result = cuMemAllocFromPoolAsync(&it->pointer, it->size, it->pool, work.stream);
    if (result != CUDA_SUCCESS)
        CHECK(cuMemPoolDestroy(it->pool));
    return result;
}

static CUresult give_pooled(struct held *it)
{
    CHECK(give_async(it));
    CHECK(cuStreamSynchronize(work.stream));
    return cuMemPoolDestroy(it->pool);
}

/* A graph that allocates the memory, and leaves it allocated. */
static CUresult instantiate(struct held *it, cuuint64_t flags)
{
    CUDA_GRAPH_INSTANTIATE_PARAMS parameters = {.flags = flags, .hUploadStream = work.stream};
    CUgraph graph;

    CHECK(cuStreamBeginCapture(work.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(take_async(it));
    CHECK(cuStreamEndCapture(work.stream, &graph));

    CUresult result = cuGraphInstantiateWithParams(&it->instance, graph, &parameters);
    CHECK(cuGraphDestroy(graph));
    return result;
}

static CUresult take_by_graph(struct held *it)
{
    CHECK(instantiate(it, 0));

    CUresult result = cuGraphLaunch(it->instance, work.stream);
    CHECK(cuGraphExecDestroy(it->instance));
    return result;
}

static CUresult take_by_upload(struct held *it)
{
    return instantiate(it, CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD);
}

static CUresult give_instance(struct held *it)
{
    return cuGraphExecDestroy(it->instance);
}

static CUresult take_module(struct held *it)
{
    char text[sizeof KERNELS_PTX + 64];

    snprintf(text, sizeof text, "%s.global .b8 table[%zu];\n", KERNELS_PTX, it->size);
    return cuModuleLoadData(&it->module, text);
}

static CUresult give_module(struct held *it)
{
    return cuModuleUnload(it->module);
}

/* Another context, with linear memory in it. */
static CUresult take_context(struct held *it)
{
    CUresult result = cuCtxCreate_v4(&it->context, NULL, 0, 0);

    if (result != CUDA_SUCCESS)
        return result;
    result = take_linear(it);
    CHECK(result == CUDA_SUCCESS ? cuCtxPopCurrent(&it->context) : cuCtxDestroy(it->context));
    return result;
}

static CUresult give_context(struct held *it)
{
    return cuCtxDestroy(it->context);
}

static CUresult detach_context(struct held *it)
{
    CHECK(cuCtxPushCurrent(it->context));
    CHECK(cuCtxAttach(&it->context, 0));
    CHECK(cuCtxDetach(it->context));
    return cuCtxDetach(it->context);
}

static const struct kind {
    const char *name;
    CUresult (*take)(struct held *it);
    CUresult (*give)(struct held *it);
} kinds[] = {
    {"linear", take_linear, give_now},          {"pitched", take_pitched, give_async},
    {"managed", take_managed, give_now},        {"array", take_array, give_array},
    {"volume", take_volume, give_array},        {"mipmap", take_mipmap, give_mipmap},
    {"handle", take_handle, give_handle},       {"host", take_host, give_handle},
    {"mapped", take_mapped, give_mapped},       {"retained", take_retained, give_handle},
    {"async", take_async, give_async},          {"pooled", take_pooled, give_pooled},
    {"graph", take_by_graph, give_async},       {"upload", take_by_upload, give_instance},
    {"module", take_module, give_module},       {"context", take_context, give_context},
    {"detached", take_context, detach_context},
};

static CUresult take(const struct kind *kind, size_t size)
{
    if (held_count == COUNT_OF(helds))
        errx(EXIT_FAILURE, "too many allocations");
    helds[held_count] = (struct held){.kind = kind, .size = size};
    snprintf(found, sizeof found, "%zu", held_count);
    return kind->take(&helds[held_count++]);
}

static CUresult give(uint64_t number)
{
    return helds[number].kind->give(&helds[number]);
}

static CUresult init(uint64_t flags)
{
    snprintf(found, sizeof found, "%d", getpid());
    return cuInit((unsigned)flags);
}

static CUresult begin(uint64_t flags)
{
    CHECK(init(flags));
    return workload_begin(&work);
}

static CUresult end(uint64_t device)
{
    return cuDevicePrimaryCtxRelease((CUdevice)device);
}

/* Finds what is free, the total, and the total as the device has it. */
static CUresult info(uint64_t device)
{
    size_t sizes[3];

    CHECK(cuMemGetInfo(&sizes[0], &sizes[1]));
    CHECK(cuDeviceTotalMem(&sizes[2], (CUdevice)device));
    snprintf(found, sizeof found, "%zu %zu %zu", sizes[0], sizes[1], sizes[2]);
    return CUDA_SUCCESS;
}

static CUresult synchronise(uint64_t whole_context)
{
    return whole_context ? cuCtxSynchronize() : cuStreamSynchronize(work.stream);
}

static CUresult trim_graphs(uint64_t device)
{
    return cuDeviceGraphMemTrim((CUdevice)device);
}

static CUresult set_pool_threshold(uint64_t bytes)
{
    CUmemoryPool pool;

    CHECK(cuDeviceGetMemPool(&pool, 0));
    return cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes);
}

static CUresult set_device_heap(uint64_t bytes)
{
    return cuCtxSetLimit(CU_LIMIT_MALLOC_HEAP_SIZE, bytes);
}

/* Each of these is the driver's to refuse. Finds their results. */
static CUresult misuse(uint64_t size)
{
    CUmemAllocationProp nowhere = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                   .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = -7}};
    struct held it = {0};
    const CUresult results[] = {
        cuMemAlloc(NULL, size),
        cuMemAlloc(&it.pointer, 0),
        cuMemAlloc(&it.pointer, SIZE_MAX),
        cuMemAllocPitch(&it.pointer, NULL, ROW, 1, 4),
        cuMemAllocManaged(NULL, size, CU_MEM_ATTACH_GLOBAL),
        cuMemAllocAsync(NULL, size, NULL),
        cuMemAllocFromPoolAsync(&it.pointer, size, NULL, NULL),
        cuMemCreate(&it.handle, size, NULL, 0),
        cuMemCreate(&it.handle, size, &nowhere, 0),
        cuMemFree(size),
        cuMemRelease(size),
        cuMemUnmap(size, size),
        cuArrayCreate(&it.array, NULL),
        cuArrayDestroy(NULL),
        cuMemPoolCreate(&it.pool, NULL),
        cuMemPoolDestroy(NULL),
        cuModuleLoadData(NULL, KERNELS_PTX),
        cuGraphInstantiateWithParams(&it.instance, NULL, NULL),
        cuGraphLaunch(NULL, NULL),
        cuDeviceTotalMem(NULL, 0),
        cuDevicePrimaryCtxRetain(NULL, 0),
        cuDevicePrimaryCtxRetain(&it.context, 99),
        cuCtxDestroy(NULL),
    };

    for (size_t i = 0; i < COUNT_OF(results); i++)
        snprintf(found + strlen(found), sizeof found - strlen(found), "%d ", results[i]);
    return CUDA_SUCCESS;
}

static CUresult ask_if_mapped(uint64_t number)
{
    return cuMemRetainAllocationHandle(&helds[number].handle, (void *)helds[number].pointer);
}

static void *churn(void *size)
{
    CHECK(cuCtxSetCurrent(work.context));
    for (size_t i = 0; i < 120; i++) {
        const struct kind *kind = &kinds[i % 12];
        struct held it = {.size = *(uint64_t *)size};
        CUresult result = kind->take(&it);

        CHECK(result == CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS
              : result == CUDA_SUCCESS           ? kind->give(&it)
                                                 : result);
    }
    return NULL;
}

static CUresult churn_in_threads(uint64_t size)
{
    pthread_t threads[4];

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_create(&threads[i], NULL, churn, &size);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    return cuCtxSynchronize();
}

/* Leaves a child that lives for this many seconds, and finds its pid. */
static CUresult fork_child(uint64_t seconds)
{
    pid_t child = fork();

    if (child == 0)
        _exit((int)sleep((unsigned)seconds));
    snprintf(found, sizeof found, "%d", child);
    return child > 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

static CUresult become_cat(uint64_t unused)
{
    (void)unused;
    execlp("cat", "cat", NULL);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

static const struct {
    const char *name;
    CUresult (*run)(uint64_t number);
} verbs[] = {
    {"give", give},
    {"init", init},
    {"begin", begin},
    {"end", end},
    {"info", info},
    {"sync", synchronise},
    {"trim", trim_graphs},
    {"threshold", set_pool_threshold},
    {"heap", set_device_heap},
    {"misuse", misuse},
    {"is-mapped", ask_if_mapped},
    {"churn", churn_in_threads},
    {"fork", fork_child},
    {"exec", become_cat},
};

static CUresult obey(const char *word, uint64_t number)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i].name, word) == 0)
            return take(&kinds[i], number);
    }
    for (size_t i = 0; i < COUNT_OF(verbs); i++) {
        if (strcmp(verbs[i].name, word) == 0)
            return verbs[i].run(number);
    }
    errx(EXIT_FAILURE, "no such verb: %s", word);
}

int main(void)
{
    char line[64];

    while (fgets(line, sizeof line, stdin)) {
        size_t length = strcspn(line, " \n");
        uint64_t number = strtoull(line + length, NULL, 10);

        line[length] = *found = '\0';

        CUresult result = obey(line, number);
        printf("%d %s\n", result, found);
        fflush(stdout);
    }
    _exit(EXIT_SUCCESS);
}
