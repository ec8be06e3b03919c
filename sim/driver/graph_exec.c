/* Instantiating and launching graphs, and the memory that they keep. */
#include <stdlib.h>

#include "driver/capture.h"
#include "driver/context.h"
#include "driver/stream.h"

enum {
    KNOWN_FLAGS = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                  CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD | CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH |
                  CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY,
};

struct CUgraphExec_st {
    struct object object;
    CUgraph graph; /* which may be gone */
    bool frees_on_launch;
    bool has_memory;
    size_t count;
    struct action actions[]; /* with those of children in their places */
};

static void dispose(struct object *object)
{
    CUgraphExec exec = (CUgraphExec)object;
    for (size_t i = 0; i < exec->count; i++)
        if (exec->actions[i].region)
            pool_disown(exec->actions[i].region);
    free(exec);
}

/* Counts the graph's actions, and appends them to `exec` unless that is NULL. */
static size_t flatten(CUgraph graph, CUgraphExec exec) // NOLINT(misc-no-recursion): graphs nest
{
    size_t count = 0;
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const struct action *action = &graph->nodes.items[i]->action;
        count += action->child ? flatten(action->child, exec) : 1;
        if (!exec || action->child)
            continue;
        exec->actions[exec->count++] = *action;
        if (action->region) {
            action->region->owners++;
            exec->has_memory = true;
        }
    }
    return count;
}

static CUresult instantiate(CUgraphExec *exec, CUgraph graph, unsigned long long flags)
{
    CUcontext context;
    TRY(context_current(&context));
    REQUIRE(exec && object_find(graph, OBJECT_GRAPH) && !(flags & ~(uint64_t)KNOWN_FLAGS));
    if (graph->capturing)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (graph->has_memory && object_find(graph->exec, OBJECT_EXEC) && graph->exec->graph == graph)
        return CUDA_ERROR_NOT_SUPPORTED;
    CUgraphExec made = object_new(sizeof *made + flatten(graph, NULL) * sizeof *made->actions,
                                  OBJECT_EXEC, context, dispose);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    flatten(graph, made);
    made->graph = graph;
    made->frees_on_launch = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    *exec = graph->exec = made;
    return CUDA_SUCCESS;
}

/* The most that a launch adds to the pool's use at any moment. */
static size_t peak(CUgraphExec exec, CUmemoryPool pool)
{
    int64_t now = 0;
    int64_t most = 0;
    for (size_t i = 0; i < exec->count; i++) {
        const struct region *region = exec->actions[i].region;
        if (!region || region->pool != pool)
            continue;
        if (exec->actions[i].type == CU_GRAPH_NODE_TYPE_MEM_FREE)
            now -= (int64_t)region->object.size;
        else if (!region->allocated)
            now += (int64_t)region->object.size;
        most = now > most ? now : most;
    }
    return (size_t)most;
}

static CUresult take_memory(CUgraphExec exec)
{
    for (CUdevice device = 0; exec->has_memory && device < driver.device_count; device++) {
        CUmemoryPool pool = driver.devices[device].graph_pool;
        if (pool)
            TRY(pool_make_room(pool, peak(exec, pool)));
    }
    return CUDA_SUCCESS;
}

static CUresult check_launch(CUgraphExec exec, CUstream *stream)
{
    TRY(stream_resolve_for_work(stream));
    REQUIRE(object_find(exec, OBJECT_EXEC));
    return capture_forbid(*stream);
}

static CUresult upload(CUgraphExec exec, CUstream stream)
{
    TRY(check_launch(exec, &stream));
    return take_memory(exec);
}

/* What the previous launch allocated must have been freed. */
static CUresult clear_leftovers(CUgraphExec exec, CUstream stream)
{
    for (size_t i = 0; i < exec->count; i++) {
        const struct action *action = &exec->actions[i];
        if (action->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && action->region->allocated) {
            REQUIRE(exec->frees_on_launch);
            TRY(pool_free(action->region, stream));
        }
    }
    return CUDA_SUCCESS;
}

static CUresult submit(const struct action *action, CUstream stream)
{
    if (action->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        return pool_allocate(action->region, action->access, stream);
    if (action->type == CU_GRAPH_NODE_TYPE_MEM_FREE)
        return pool_free(action->region, stream);
    return queue_submit(stream, &action->work, SUBMIT_ASYNC);
}

static CUresult launch(CUgraphExec exec, CUstream stream)
{
    TRY(check_launch(exec, &stream));
    TRY(clear_leftovers(exec, stream));
    TRY(take_memory(exec));
    for (size_t i = 0; i < exec->count; i++)
        TRY(submit(&exec->actions[i], stream));
    return CUDA_SUCCESS;
}

static CUresult instantiate_with(CUgraphExec *exec, CUgraph graph,
                                 CUDA_GRAPH_INSTANTIATE_PARAMS *parameters, CUstream null_stream)
{
    REQUIRE(parameters);
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(instantiate(exec, graph, parameters->flags));
    CUresult result = CUDA_SUCCESS;
    if (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        result = upload(*exec, STREAM(parameters->hUploadStream));
    if (result == CUDA_SUCCESS)
        parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    else
        object_destroy(&(*exec)->object);
    return result;
}

BOTH_FLAVOURS(cuGraphUpload, _ptsz, (CUgraphExec exec, CUstream stream),
              upload(exec, STREAM(stream)))
BOTH_FLAVOURS(cuGraphLaunch, _ptsz, (CUgraphExec exec, CUstream stream),
              launch(exec, STREAM(stream)))
BOTH_FLAVOURS(cuGraphInstantiateWithParams, _ptsz,
              (CUgraphExec * exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
              instantiate_with(exec, graph, parameters, null_stream))

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    DRIVER_ENTER();
    REQUIRE(!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
    return instantiate(phGraphExec, hGraph, flags);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *phGraphExec, CUgraph hGraph, CUgraphNode *phErrorNode,
                               char *logBuffer, size_t bufferSize)
{
    if (phErrorNode)
        *phErrorNode = NULL;
    if (logBuffer && bufferSize > 0)
        *logBuffer = '\0';
    return cuGraphInstantiateWithFlags(phGraphExec, hGraph, 0);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    DRIVER_ENTER();
    REQUIRE(object_find(hGraphExec, OBJECT_EXEC));
    object_destroy(&hGraphExec->object);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGraphMemTrim(CUdevice device)
{
    CUmemoryPool pool;
    DRIVER_ENTER();
    TRY(graph_pool(device, &pool));
    pool_trim(pool, 0);
    return CUDA_SUCCESS;
}

static bool is_high_mark(CUgraphMem_attribute attribute)
{
    return attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH ||
           attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH;
}

/* Memory counts as used until it is trimmed, since it stays associated with its graphs. */
CUresult cuDeviceGetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attr, void *value)
{
    CUmemoryPool pool;
    DRIVER_ENTER();
    TRY(graph_pool(device, &pool));
    REQUIRE(value && attr <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    return ANSWER(value, uint64_t, is_high_mark(attr) ? pool->reserved.high : pool->reserved.now);
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice device, CUgraphMem_attribute attr, void *value)
{
    CUmemoryPool pool;
    DRIVER_ENTER();
    TRY(graph_pool(device, &pool));
    REQUIRE(is_high_mark(attr) && value && *(cuuint64_t *)value == 0);
    pool->reserved.high = pool->reserved.now;
    return CUDA_SUCCESS;
}
