/* Graphs, their memory, and the rules of stream capture. */
#include <pthread.h>

#include "in_a_context.h"

#define CHUNK (32 * MIB)
#define REFUSED(call, reason) FAILS(call, CUDA_ERROR_STREAM_CAPTURE_##reason)

static CUstream capturing(unsigned flags, CUstreamCaptureMode mode)
{
    CUstream stream = new_stream(flags);
    OK(cuStreamBeginCapture(stream, mode));
    return stream;
}

static CUstream relaxed(void)
{
    return capturing(CU_STREAM_NON_BLOCKING, CU_STREAM_CAPTURE_MODE_RELAXED);
}

/* Destroys the graph, which the result must outlive. */
static CUgraphExec instantiate(CUgraph graph, unsigned flags)
{
    CUgraphExec exec;
    OK(cuGraphInstantiate(&exec, graph, flags));
    OK(cuGraphDestroy(graph));
    return exec;
}

static CUgraph end(CUstream stream)
{
    CUgraph graph;
    OK(cuStreamEndCapture(stream, &graph));
    return graph;
}

static void expect_ruin(CUstream stream)
{
    CUgraph graph;
    CUstreamCaptureStatus status;
    OK(cuStreamIsCapturing(stream, &status));
    assert_int_equal(status, CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    REFUSED(spin(load(KERNELS_PTX, "spin"), 0, stream), INVALIDATED);
    REFUSED(cuStreamEndCapture(stream, &graph), INVALIDATED);
    assert_null(graph);
    OK(cuStreamSynchronize(stream));
}

TEST(captured_work_runs_only_when_its_graph_is_launched)
{
    size_t count;
    CUdeviceptr word = allocate(8);
    CUstream side = new_stream(0);
    CUstream stream = capturing(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(touch(word, NS_PER_MS, stream));
    OK(cuStreamWaitEvent(side, record(stream), 0));
    OK(touch(word, 0, side));
    OK(cuStreamWaitEvent(stream, record(side), 0));
    CUgraph graph = end(stream);
    OK(cuGraphGetNodes(graph, NULL, &count));
    assert_int_equal(count, 2);
    CUgraphExec exec = instantiate(graph, 0);
    assert_int_equal(word_at(word), 0);
    OK(cuGraphLaunch(exec, side) || cuGraphLaunch(exec, NULL));
    assert_int_equal(word_at(word), 4);
}

TEST(observing_a_capture_ruins_it)
{
    CUevent event = record(NULL);
    CUstream stream = relaxed();
    REFUSED(cuStreamQuery(stream), UNSUPPORTED);
    expect_ruin(stream);
    stream = relaxed();
    REFUSED(cuCtxSynchronize(), UNSUPPORTED);
    expect_ruin(stream);
    stream = relaxed();
    REFUSED(cuCtxRecordEvent(context, event), UNSUPPORTED);
    expect_ruin(stream);
    stream = relaxed();
    FAILS(cuEventQuery(record(stream)), CUDA_ERROR_CAPTURED_EVENT);
    expect_ruin(stream);
    stream = relaxed();
    REFUSED(cuStreamWaitEvent(stream, event, 0), ISOLATION);
    expect_ruin(stream);
}

TEST(the_legacy_stream_is_unusable_beside_a_blocking_capture)
{
    CUstreamCaptureStatus status;
    CUdeviceptr word = allocate(8);
    REFUSED(cuStreamBeginCapture(NULL, CU_STREAM_CAPTURE_MODE_RELAXED), UNSUPPORTED);
    CUstream bystander = relaxed();
    CUstream stream = capturing(0, CU_STREAM_CAPTURE_MODE_RELAXED);
    REFUSED(cuStreamIsCapturing(NULL, &status), IMPLICIT);
    OK(touch(word, 0, stream));
    REFUSED(cuMemsetD8(word, 0, 8), IMPLICIT);
    expect_ruin(stream);
    OK(cuGraphDestroy(end(bystander)));
}

TEST(streams_must_join_the_capture_that_they_left)
{
    CUgraph graph;
    CUstream side = new_stream(0);
    CUstream stream = relaxed();
    OK(cuStreamWaitEvent(side, record(stream), 0));
    OK(spin(load(KERNELS_PTX, "spin"), 0, side));
    REFUSED(cuStreamEndCapture(stream, &graph), UNJOINED);
    stream = relaxed();
    OK(cuStreamWaitEvent(side, record(stream), 0));
    REFUSED(cuStreamEndCapture(side, &graph), UNMATCHED);
    expect_ruin(stream);
    stream = relaxed();
    REFUSED(cuStreamWaitEvent(stream, record(relaxed()), 0), MERGE);
    expect_ruin(stream);
}

static void *allocate_in_mode(void *mode)
{
    CUdeviceptr address;
    cuCtxSetCurrent(context);
    cuThreadExchangeStreamCaptureMode(mode);
    return (void *)cuMemAlloc(&address, 1);
}

static void *end_capture(void *stream)
{
    CUgraph graph;
    return (void *)cuStreamEndCapture(stream, &graph);
}

static uintptr_t on_another_thread(void *(*function)(void *), void *argument)
{
    pthread_t thread;
    void *result;
    OK(pthread_create(&thread, NULL, function, argument));
    OK(pthread_join(thread, &result));
    return (uintptr_t)result;
}

TEST(modes_decide_which_threads_may_make_unsafe_calls)
{
    CUdeviceptr address;
    CUstream stream = capturing(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    OK(on_another_thread(allocate_in_mode, &(int){CU_STREAM_CAPTURE_MODE_RELAXED}));
    REFUSED(on_another_thread(allocate_in_mode, &(int){CU_STREAM_CAPTURE_MODE_GLOBAL}),
            UNSUPPORTED);
    expect_ruin(stream);
    stream = capturing(0, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    OK(on_another_thread(allocate_in_mode, &(int){CU_STREAM_CAPTURE_MODE_GLOBAL}));
    REFUSED(cuMemAlloc(&address, 1), UNSUPPORTED);
    REFUSED(on_another_thread(end_capture, stream), WRONG_THREAD);
}

static void count_call(void *calls)
{
    ++*(int *)calls;
}

TEST(nodes_added_by_hand_run_in_order)
{
    CUgraph inner;
    CUgraph outer;
    CUgraphNode node;
    int calls = 0;
    uint64_t seen = 0;
    CUdeviceptr word = allocate(8);
    CUDA_KERNEL_NODE_PARAMS kernel = {load(KERNELS_PTX, "touch"), 1,    1,    1,   1, 1, 1, 0,
                                      (void *[]){&word, &seen},   NULL, NULL, NULL};
    CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                          .srcDevice = word,
                          .dstMemoryType = CU_MEMORYTYPE_HOST,
                          .dstHost = &seen,
                          .WidthInBytes = 8,
                          .Height = 1,
                          .Depth = 1};
    OK(cuGraphCreate(&inner, 0));
    OK(cuGraphCreate(&outer, 0));
    OK(cuGraphAddKernelNode(&node, inner, NULL, 0, &kernel));
    INVALID(cuGraphAddEmptyNode(&node, outer, &node, 1));
    OK(cuGraphAddMemsetNode(&node, outer, NULL, 0, &(CUDA_MEMSET_NODE_PARAMS){word, 0, 6, 1, 1, 1},
                            context));
    OK(cuGraphAddChildGraphNode(&node, outer, &node, 1, inner));
    OK(cuGraphDestroy(inner));
    OK(cuGraphChildGraphNodeGetGraph(node, &inner));
    INVALID(cuGraphDestroy(inner));
    OK(cuGraphAddMemcpyNode(&node, outer, &node, 1, &copy, context));
    CUstream stream = new_stream(0);
    OK(cuStreamBeginCaptureToGraph(stream, outer, &node, NULL, 1, CU_STREAM_CAPTURE_MODE_GLOBAL));
    OK(cuLaunchHostFunc(stream, count_call, &calls));
    OK(cuGraphLaunch(instantiate(end(stream), 0), NULL) || cuCtxSynchronize());
    assert_true(seen == 7 && calls == 1);
}

TEST(graph_memory_is_taken_at_upload_and_kept_until_trimmed)
{
    CUdeviceptr address;
    uint64_t reserved;
    CUstream stream = capturing(0, CU_STREAM_CAPTURE_MODE_GLOBAL);
    for (int i = 0; i < 2; i++) {
        OK(cuMemAllocAsync(&address, 20 * MIB, stream));
        OK(cuMemsetD8Async(address, 0, 8, stream) || touch(address, 0, stream));
        OK(cuMemFreeAsync(address, stream));
    }
    CUgraphExec exec = instantiate(end(stream), 0);
    assert_int_equal(used(0), CONTEXT);
    OK(cuGraphUpload(exec, stream));
    assert_int_equal(used(0), CONTEXT + CHUNK);
    OK(cuGraphLaunch(exec, stream) || cuGraphLaunch(exec, stream) || cuCtxSynchronize());
    OK(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &reserved));
    assert_int_equal(reserved, CHUNK);
    OK(cuDeviceGraphMemTrim(0));
    allocate(CARD - CHUNK);
    FAILS(cuGraphLaunch(exec, stream), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(what_a_graph_leaves_allocated_must_be_freed_before_it_runs_again)
{
    CUgraph graph;
    CUgraphNode node;
    CUgraphExec exec;
    CUDA_MEM_ALLOC_NODE_PARAMS read;
    CUDA_MEM_ALLOC_NODE_PARAMS wish = {
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = ON_GPU(0)},
        .bytesize = 8};
    OK(cuGraphCreate(&graph, 0));
    OK(cuGraphAddMemAllocNode(&node, graph, NULL, 0, &wish));
    OK(cuGraphMemAllocNodeGetParams(node, &read));
    assert_true(read.dptr == wish.dptr && read.bytesize == 8);
    OK(cuGraphInstantiate(&exec, graph, 0) || cuGraphLaunch(exec, NULL));
    INVALID(cuGraphLaunch(exec, NULL));
    OK(cuGraphExecDestroy(exec));
    OK(cuGraphLaunch(instantiate(graph, CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH), NULL));
    OK(touch(wish.dptr, 0, NULL) || cuCtxSynchronize() || cuDeviceGraphMemTrim(0));
    assert_int_equal(used(0), CONTEXT + CHUNK);
    OK(cuMemFree(wish.dptr) || cuDeviceGraphMemTrim(0));
    touch(wish.dptr, 0, NULL);
    FAILS(cuCtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}

TEST(a_cooperative_launch_must_fit_the_gpu)
{
    CUfunction f = load(KERNELS_PTX, "spin");
    void *parameters[] = {&(uint64_t){0}};
    OK(cuLaunchCooperativeKernel(f, 216, 1, 1, 1024, 1, 1, 0, NULL, parameters));
    FAILS(cuLaunchCooperativeKernel(f, 217, 1, 1, 1024, 1, 1, 0, NULL, parameters),
          CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_CONTEXT(captured_work_runs_only_when_its_graph_is_launched),
        IN_A_CONTEXT(observing_a_capture_ruins_it),
        IN_A_CONTEXT(the_legacy_stream_is_unusable_beside_a_blocking_capture),
        IN_A_CONTEXT(streams_must_join_the_capture_that_they_left),
        IN_A_CONTEXT(modes_decide_which_threads_may_make_unsafe_calls),
        IN_A_CONTEXT(nodes_added_by_hand_run_in_order),
        IN_A_CONTEXT(graph_memory_is_taken_at_upload_and_kept_until_trimmed),
        IN_A_CONTEXT(what_a_graph_leaves_allocated_must_be_freed_before_it_runs_again),
        IN_A_CONTEXT(a_cooperative_launch_must_fit_the_gpu),
    };
    return cmocka_run_group_tests(tests, fixture_setup, fixture_teardown);
}
