/* Graphs. One that allocates takes its memory when it is uploaded or launched, and the driver keeps
 * that for the next graph. */
#include <stdlib.h>

#include "preload/memory/blocks.h"
#include "preload/memory/caches.h"
#include "preload/throttle.h"
#include "preload/wrap/wrap.h"

static struct blocks allocating; /* executable graphs, by handle */
static atomic_bool any_allocates;

struct tally {
    struct blocks live;
    uint64_t now;
    uint64_t peak;
    CUdevice device;
};

static void tally_graph(CUgraph graph, struct tally *tally);

/* NOLINTBEGIN(misc-no-recursion): graphs nest */
static void tally_node(CUgraphNode node, struct tally *tally)
{
    CUgraphNodeType type = CU_GRAPH_NODE_TYPE_EMPTY;
    CUDA_MEM_ALLOC_NODE_PARAMS made;
    CUdeviceptr freed;
    CUgraph child;

    REAL(cuGraphNodeGetType)(node, &type);
    if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
        REAL(cuGraphMemAllocNodeGetParams)(node, &made) == CUDA_SUCCESS &&
        made.poolProps.location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
        blocks_add(&tally->live,
                   (struct block){.start = made.dptr, .size = 1, .charged = made.bytesize});
        tally->device = made.poolProps.location.id;
        tally->now += made.bytesize;
        tally->peak = tally->now > tally->peak ? tally->now : tally->peak;
    } else if (type == CU_GRAPH_NODE_TYPE_MEM_FREE &&
               REAL(cuGraphMemFreeNodeGetParams)(node, &freed) == CUDA_SUCCESS &&
               blocks_at(&tally->live, freed)) {
        tally->now -= blocks_at(&tally->live, freed)->charged;
        blocks_remove(&tally->live, blocks_at(&tally->live, freed));
    } else if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
               REAL(cuGraphChildGraphNodeGetGraph)(node, &child) == CUDA_SUCCESS) {
        tally_graph(child, tally);
    }
}

/* Takes the nodes to run in the order in which they are listed, which gives an estimate. */
static void tally_graph(CUgraph graph, struct tally *tally)
{
    size_t count = 0;

    REAL(cuGraphGetNodes)(graph, NULL, &count);

    CUgraphNode *nodes = count ? (CUgraphNode *)calloc(count, sizeof(CUgraphNode)) : NULL;
    if (nodes && REAL(cuGraphGetNodes)(graph, nodes, &count) == CUDA_SUCCESS) {
        for (size_t i = 0; i < count; i++)
            tally_node(nodes[i], tally);
    }
    free((void *)nodes);
}
/* NOLINTEND(misc-no-recursion) */

static void note_instance(CUgraphExec instance, CUgraph graph)
{
    struct tally tally = {0};

    account_doubt();
    tally_graph(graph, &tally);
    while (!LIST_EMPTY(&tally.live.list))
        blocks_remove(&tally.live, LIST_FIRST(&tally.live.list));
    if (!tally.peak)
        return;

    LOCKED(account_lock);
    caches_note_graphs(tally.device);
    blocks_add(&allocating, (struct block){.start = (uintptr_t)instance,
                                           .size = 1,
                                           .device = tally.device,
                                           .graph.need = tally.peak});
    any_allocates = true;
}

#define INSTANTIATE(symbol, null_stream)         \
    WRAPPER(symbol)                              \
    {                                            \
        THROUGH_DOOR();                          \
        TRY(FORWARD(symbol));                    \
        if (regime.counted)                      \
            note_instance(*phGraphExec, hGraph); \
        return CUDA_SUCCESS;                     \
    }

INSTANTIATE(cuGraphInstantiate, )
INSTANTIATE(cuGraphInstantiate_v2, )
INSTANTIATE(cuGraphInstantiateWithFlags, )
BOTH_FLAVOURS(INSTANTIATE, cuGraphInstantiateWithParams)

WRAPPER(cuGraphExecDestroy)
{
    if (regime.counted && any_allocates) {
        LOCKED(account_lock);
        struct block *block = blocks_at(&allocating, (uintptr_t)hGraphExec);

        if (block)
            blocks_remove(&allocating, block);
    }
    return FORWARD(cuGraphExecDestroy);
}

/* What is in use includes the graph's own memory, once it has run. */
static uint64_t growth_for(const struct block *block)
{
    struct cache_size size = caches_of_graphs(block->device);
    uint64_t room = block->graph.launched ? size.reserved : size.reserved - size.used;

    return block->graph.need > room ? block->graph.need - room : 0;
}

static CUresult submit(CUgraphExec instance, CUstream stream, __typeof__(cuGraphLaunch) *real)
{
    THROUGH_DOOR();
    if (!regime.counted || !any_allocates)
        return real(instance, stream);

    LOCKED(account_lock);
    struct block *block = blocks_at(&allocating, (uintptr_t)instance);
    if (!block)
        return real(instance, stream);

    uint64_t advance = growth_for(block);
    if (advance)
        TRY(account_charge(block->device, CHARGE_FIXED, advance));

    CUresult result = real(instance, stream);
    block->graph.launched |= result == CUDA_SUCCESS;
    account_settle(block->device, advance);
    return result;
}

#define UPLOAD(symbol, null_stream)                        \
    CUresult symbol(CUgraphExec instance, CUstream stream) \
    {                                                      \
        return submit(instance, stream, REAL(symbol));     \
    }

BOTH_FLAVOURS(UPLOAD, cuGraphUpload)

#define LAUNCH(symbol, null_stream)                        \
    CUresult symbol(CUgraphExec instance, CUstream stream) \
    {                                                      \
        throttle_pass();                                   \
        return submit(instance, stream, REAL(symbol));     \
    }

BOTH_FLAVOURS(LAUNCH, cuGraphLaunch)
