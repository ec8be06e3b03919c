/* Making, inspecting and destroying graphs. */
#include "driver/graph.h"

#include <stdlib.h>

static bool contains(const CUgraphNode *items, size_t count, CUgraphNode node)
{
    for (size_t i = 0; i < count; i++)
        if (items[i] == node)
            return true;
    return false;
}

static CUresult append(struct nodes *set, CUgraphNode node)
{
    CUgraphNode *items = reallocarray(set->items, set->count + 1, sizeof(CUgraphNode));
    if (!items)
        return CUDA_ERROR_OUT_OF_MEMORY;
    set->items = items;
    items[set->count++] = node;
    return CUDA_SUCCESS;
}

CUresult nodes_merge(struct nodes *set, const CUgraphNode *items, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!contains(set->items, set->count, items[i]))
            TRY(append(set, items[i]));
    return CUDA_SUCCESS;
}

void nodes_clear(struct nodes *set)
{
    free(set->items);
    *set = (struct nodes){0};
}

static void dispose_of_node(struct object *object)
{
    CUgraphNode node = (CUgraphNode)object;
    if (node->action.region)
        pool_disown(node->action.region);
    if (node->action.child)
        object_destroy(&node->action.child->object);
    nodes_clear(&node->dependencies);
    free(node);
}

static void dispose_of_graph(struct object *object)
{
    CUgraph graph = (CUgraph)object;
    for (size_t i = graph->nodes.count; i-- > 0;)
        object_destroy(&graph->nodes.items[i]->object);
    nodes_clear(&graph->nodes);
    free(graph);
}

CUresult graph_new(CUgraph *graph)
{
    *graph = object_new(sizeof **graph, OBJECT_GRAPH, NULL, dispose_of_graph);
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult graph_check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count)
{
    REQUIRE(object_find(graph, OBJECT_GRAPH) && (nodes || count == 0));
    for (size_t i = 0; i < count; i++) {
        REQUIRE(object_find(nodes[i], OBJECT_NODE) && nodes[i]->graph == graph);
        REQUIRE(!contains(nodes, i, nodes[i]));
    }
    return CUDA_SUCCESS;
}

CUresult graph_add(CUgraph graph, const CUgraphNode *dependencies, size_t count,
                   const struct action *action, CUgraphNode *node)
{
    TRY(graph_check_nodes(graph, dependencies, count));
    REQUIRE(node);
    CUgraphNode made = object_new(sizeof *made, OBJECT_NODE, NULL, dispose_of_node);
    if (!made)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (nodes_merge(&made->dependencies, dependencies, count) != CUDA_SUCCESS ||
        append(&graph->nodes, made) != CUDA_SUCCESS) {
        object_destroy(&made->object);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    made->graph = graph;
    made->action = *action;
    if (action->region)
        action->region->owners++;
    if (action->child)
        action->child->embedded = true;
    graph->has_memory |= action->region || (action->child && action->child->has_memory);
    *node = made;
    return CUDA_SUCCESS;
}

CUresult graph_pool(CUdevice device, CUmemoryPool *pool)
{
    TRY(device_check(device));
    TRY(pool_built_in(device, UINT64_MAX, &driver.devices[device].graph_pool));
    *pool = driver.devices[device].graph_pool;
    return CUDA_SUCCESS;
}

CUresult action_allocate(const CUmemPoolProps *properties, struct access access, size_t size,
                         struct action *action)
{
    CUmemoryPool pool;
    REQUIRE(size > 0 && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
    if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE || properties->handleTypes)
        return CUDA_ERROR_NOT_SUPPORTED;
    TRY(graph_pool(properties->location.id, &pool));
    access.readers |= pool->access.readers;
    access.writers |= pool->access.writers;
    *action = (struct action){.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .access = access};
    return pool_name(pool, REGION_GRAPH, size, &action->region);
}

CUresult action_free(CUdeviceptr address, struct action *action)
{
    *action = (struct action){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .region = pool_region(address)};
    REQUIRE(action->region && action->region->type == REGION_GRAPH);
    return CUDA_SUCCESS;
}

CUresult cuGraphCreate(CUgraph *phGraph, unsigned int flags)
{
    DRIVER_ENTER();
    REQUIRE(phGraph && flags == 0);
    return graph_new(phGraph);
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    DRIVER_ENTER();
    REQUIRE(object_find(hGraph, OBJECT_GRAPH) && !hGraph->embedded);
    if (hGraph->capturing)
        return CUDA_ERROR_ILLEGAL_STATE;
    object_destroy(&hGraph->object);
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes)
{
    DRIVER_ENTER();
    REQUIRE(object_find(hGraph, OBJECT_GRAPH) && numNodes && (!nodes || *numNodes > 0));
    size_t count = hGraph->nodes.count;
    for (size_t i = 0; nodes && i < *numNodes; i++)
        nodes[i] = i < count ? hGraph->nodes.items[i] : NULL;
    if (!nodes || *numNodes > count)
        *numNodes = count;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode hNode, CUgraphNodeType *type)
{
    DRIVER_ENTER();
    REQUIRE(object_find(hNode, OBJECT_NODE) && type);
    *type = hNode->action.type;
    return CUDA_SUCCESS;
}

static bool is_node_of(CUgraphNode node, CUgraphNodeType type)
{
    return object_find(node, OBJECT_NODE) && node->action.type == type;
}

CUresult cuGraphMemAllocNodeGetParams(CUgraphNode hNode, CUDA_MEM_ALLOC_NODE_PARAMS *params_out)
{
    DRIVER_ENTER();
    REQUIRE(is_node_of(hNode, CU_GRAPH_NODE_TYPE_MEM_ALLOC) && params_out);
    const struct region *region = hNode->action.region;
    *params_out = (CUDA_MEM_ALLOC_NODE_PARAMS){.poolProps = region->pool->properties,
                                               .bytesize = region->object.size,
                                               .dptr = region->object.start};
    return CUDA_SUCCESS;
}

CUresult cuGraphMemFreeNodeGetParams(CUgraphNode hNode, CUdeviceptr *dptr_out)
{
    DRIVER_ENTER();
    REQUIRE(is_node_of(hNode, CU_GRAPH_NODE_TYPE_MEM_FREE) && dptr_out);
    *dptr_out = hNode->action.region->object.start;
    return CUDA_SUCCESS;
}

CUresult cuGraphChildGraphNodeGetGraph(CUgraphNode hNode, CUgraph *phGraph)
{
    DRIVER_ENTER();
    REQUIRE(is_node_of(hNode, CU_GRAPH_NODE_TYPE_GRAPH) && phGraph);
    *phGraph = hNode->action.child;
    return CUDA_SUCCESS;
}
