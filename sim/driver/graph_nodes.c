/* Adding nodes to a graph by hand. Every way of doing so comes down to cuGraphAddNode. */
#include "driver/context.h"
#include "driver/copy.h"
#include "driver/graph.h"
#include "driver/launch.h"

static CUresult prepare_kernel(const CUDA_KERNEL_NODE_PARAMS_v3 *kernel, struct work *work)
{
    CUlaunchConfig shape = {kernel->gridDimX,
                            kernel->gridDimY,
                            kernel->gridDimZ,
                            kernel->blockDimX,
                            kernel->blockDimY,
                            kernel->blockDimZ,
                            kernel->sharedMemBytes,
                            NULL,
                            NULL,
                            0};
    return launch_prepare(&shape, kernel->func, kernel->kernelParams, kernel->extra, work);
}

static CUresult prepare_copy(const CUDA_MEMCPY_NODE_PARAMS *node, struct work *work)
{
    const CUDA_MEMCPY3D *copy = &node->copyParams;
    struct operand to;
    struct operand from;
    TRY(context_check(node->copyCtx));
    REQUIRE(copy->Depth > 0);
    if (copy->Depth > 1 || copy->srcZ > 0 || copy->dstZ > 0)
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(COPY_OPERAND(copy, dst, &to));
    TRY(COPY_OPERAND(copy, src, &from));
    return copy_prepare(node->copyCtx, to, from, copy->WidthInBytes, copy->Height, work);
}

static CUresult prepare_fill(const CUDA_MEMSET_NODE_PARAMS_v2 *node, struct work *work)
{
    CUDA_MEMSET_NODE_PARAMS fill = {node->dst,         node->pitch, node->value,
                                    node->elementSize, node->width, node->height};
    TRY(context_check(node->ctx));
    return fill_prepare(node->ctx, &fill, work);
}

static CUresult prepare_allocation(CUDA_MEM_ALLOC_NODE_PARAMS_v2 *node, struct action *action)
{
    struct access access = {0};
    TRY(access_grant(&access, node->accessDescs, node->accessDescCount));
    TRY(action_allocate(&node->poolProps, access, node->bytesize, action));
    node->dptr = action->region->object.start;
    return CUDA_SUCCESS;
}

/* The copy's nodes form a chain, which is how they run anyway. */
// NOLINTNEXTLINE(misc-no-recursion): graphs nest
static CUresult copy_graph(CUgraph original, CUgraph *copy)
{
    CUgraphNode last = NULL;
    CUresult result = graph_new(copy);
    for (size_t i = 0; result == CUDA_SUCCESS && i < original->nodes.count; i++) {
        struct action action = original->nodes.items[i]->action;
        if (action.child)
            result = copy_graph(action.child, &action.child);
        if (result == CUDA_SUCCESS)
            result = graph_add(*copy, &last, i > 0, &action, &last);
    }
    if (result != CUDA_SUCCESS && *copy)
        object_destroy(&(*copy)->object);
    return result;
}

static CUresult prepare_child(CUgraph parent, const CUDA_CHILD_GRAPH_NODE_PARAMS *node,
                              CUgraph *child)
{
    REQUIRE(object_find(node->graph, OBJECT_GRAPH) && node->graph != parent);
    if (node->ownership != CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE)
        return node->graph->has_memory ? CUDA_ERROR_NOT_SUPPORTED : copy_graph(node->graph, child);
    REQUIRE(!node->graph->embedded && !node->graph->capturing && !parent->embedded);
    *child = node->graph;
    return CUDA_SUCCESS;
}

static CUresult prepare(CUgraph graph, CUgraphNodeParams *node, struct action *action)
{
    *action = (struct action){.type = node->type, .work.kind = WORK_MARK};
    switch (node->type) {
    case CU_GRAPH_NODE_TYPE_EMPTY:
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_KERNEL:
        return prepare_kernel(&node->kernel, &action->work);
    case CU_GRAPH_NODE_TYPE_MEMCPY:
        return prepare_copy(&node->memcpy, &action->work);
    case CU_GRAPH_NODE_TYPE_MEMSET:
        return prepare_fill(&node->memset, &action->work);
    case CU_GRAPH_NODE_TYPE_HOST:
        REQUIRE(node->host.fn);
        action->work = (struct work){
            .kind = WORK_CALL, .call = {.function = node->host.fn, .data = node->host.userData}};
        return CUDA_SUCCESS;
    case CU_GRAPH_NODE_TYPE_GRAPH:
        return prepare_child(graph, &node->graph, &action->child);
    case CU_GRAPH_NODE_TYPE_MEM_ALLOC:
        return prepare_allocation(&node->alloc, action);
    case CU_GRAPH_NODE_TYPE_MEM_FREE:
        return action_free(node->free.dptr, action);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

/* Edge data only loosens the order of nodes, so it can be ignored. */
CUresult cuGraphAddNode_v2(CUgraphNode *phGraphNode, CUgraph hGraph,
                           const CUgraphNode *dependencies, const CUgraphEdgeData *dependencyData,
                           size_t numDependencies, CUgraphNodeParams *nodeParams)
{
    struct action action;
    (void)dependencyData;
    DRIVER_ENTER();
    REQUIRE(phGraphNode && nodeParams);
    TRY(graph_check_nodes(hGraph, dependencies, numDependencies));
    TRY(prepare(hGraph, nodeParams, &action));
    CUresult result = graph_add(hGraph, dependencies, numDependencies, &action, phGraphNode);
    if (action.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
        pool_disown(action.region);
    return result;
}

/* The parameters with which all the others begin, and the call that passes them on. */
#define PLACE CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count
#define ADD(parameters) cuGraphAddNode_v2(node, graph, dependencies, NULL, count, parameters)
#define NODE(kind, ...)                                \
    &(CUgraphNodeParams)                               \
    {                                                  \
        .type = CU_GRAPH_NODE_TYPE_##kind, __VA_ARGS__ \
    }

#define ADD_KERNEL(name, type)                                                                     \
    CUresult name(PLACE, const type *k)                                                            \
    {                                                                                              \
        REQUIRE(k);                                                                                \
        return ADD(                                                                                \
            (NODE(KERNEL, .kernel = {k->func, k->gridDimX, k->gridDimY, k->gridDimZ, k->blockDimX, \
                                     k->blockDimY, k->blockDimZ, k->sharedMemBytes,                \
                                     k->kernelParams, k->extra, NULL, NULL})));                    \
    }

ADD_KERNEL(cuGraphAddKernelNode, CUDA_KERNEL_NODE_PARAMS_v1)
ADD_KERNEL(cuGraphAddKernelNode_v2, CUDA_KERNEL_NODE_PARAMS_v2)

CUresult cuGraphAddNode(PLACE, CUgraphNodeParams *parameters)
{
    return ADD(parameters);
}

CUresult cuGraphAddEmptyNode(PLACE)
{
    return ADD((NODE(EMPTY, )));
}

CUresult cuGraphAddMemcpyNode(PLACE, const CUDA_MEMCPY3D *copy, CUcontext context)
{
    REQUIRE(copy);
    return ADD((NODE(MEMCPY, .memcpy = {.copyCtx = context, .copyParams = *copy})));
}

CUresult cuGraphAddMemsetNode(PLACE, const CUDA_MEMSET_NODE_PARAMS *fill, CUcontext context)
{
    REQUIRE(fill);
    return ADD((NODE(MEMSET, .memset = {fill->dst, fill->pitch, fill->value, fill->elementSize,
                                        fill->width, fill->height, context})));
}

CUresult cuGraphAddHostNode(PLACE, const CUDA_HOST_NODE_PARAMS *host)
{
    REQUIRE(host);
    return ADD((NODE(HOST, .host = {.fn = host->fn, .userData = host->userData})));
}

CUresult cuGraphAddChildGraphNode(PLACE, CUgraph child)
{
    return ADD((NODE(GRAPH, .graph = {.graph = child})));
}

CUresult cuGraphAddMemAllocNode(PLACE, CUDA_MEM_ALLOC_NODE_PARAMS *wish)
{
    REQUIRE(wish);
    CUgraphNodeParams *parameters =
        NODE(MEM_ALLOC, .alloc = {wish->poolProps, wish->accessDescs, wish->accessDescCount,
                                  wish->bytesize, 0});
    TRY(ADD(parameters));
    wish->dptr = parameters->alloc.dptr;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(PLACE, CUdeviceptr address)
{
    return ADD((NODE(MEM_FREE, .free = {address})));
}
