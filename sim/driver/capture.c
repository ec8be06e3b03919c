/* Captures, the streams that take part in them, and their rules. */
#include "driver/capture.h"

#include <stdlib.h>

#include "driver/context.h"
#include "driver/stream.h"

struct capture {
    struct capture *next;
    uint64_t id;
    uint64_t thread;
    CUstreamCaptureMode mode;
    CUstream origin;
    CUgraph graph;
    bool owns_graph;
    bool invalid;
    struct branch *branches;
};

/* One stream's part in a capture. */
struct branch {
    struct branch *next;
    struct capture *capture;
    CUstream stream;
    struct nodes tips; /* what its next node depends on */
};

static struct capture *captures;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static struct capture *find(uint64_t id)
{
    struct capture *capture = captures;
    while (capture && capture->id != id)
        capture = capture->next;
    return capture;
}

static CUresult join(struct capture *capture, CUstream stream, const CUgraphNode *tips,
                     size_t count)
{
    if (!stream->branch) {
        stream->branch = malloc(sizeof *stream->branch);
        if (!stream->branch)
            return CUDA_ERROR_OUT_OF_MEMORY;
        *stream->branch =
            (struct branch){.next = capture->branches, .capture = capture, .stream = stream};
        capture->branches = stream->branch;
    }
    return nodes_merge(&stream->branch->tips, tips, count);
}

static void remove_branch(struct branch **link)
{
    struct branch *branch = *link;
    *link = branch->next;
    branch->stream->branch = NULL;
    nodes_clear(&branch->tips);
    free(branch);
}

static void dissolve(struct capture *capture)
{
    struct capture **link = &captures;
    while (*link != capture)
        link = &(*link)->next;
    *link = capture->next;
    while (capture->branches)
        remove_branch(&capture->branches);
    capture->graph->capturing = false;
    if (capture->owns_graph)
        object_destroy(&capture->graph->object);
    free(capture);
}

void capture_leave(CUstream stream)
{
    if (!stream->branch)
        return;
    struct capture *capture = stream->branch->capture;
    if (capture->origin == stream) {
        dissolve(capture);
        return;
    }
    struct branch **link = &capture->branches;
    while (*link != stream->branch)
        link = &(*link)->next;
    remove_branch(link);
}

CUresult capture_ruin(CUstream stream, CUresult result)
{
    stream->branch->capture->invalid = true;
    return result;
}

CUresult capture_forbid(CUstream stream)
{
    return stream->branch ? capture_ruin(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
                          : CUDA_SUCCESS;
}

CUresult capture_forbid_context(CUcontext context)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream stream = context->streams; stream; stream = stream->next)
        if (stream->branch)
            result = capture_forbid(stream);
    return result;
}

CUresult capture_forbid_point(const struct capture_point *point, CUresult result)
{
    if (point->capture == 0)
        return CUDA_SUCCESS;
    struct capture *capture = find(point->capture);
    REQUIRE(capture);
    return capture_ruin(capture->origin, result);
}

static bool blocks(CUstream other, CUstream stream)
{
    return stream->role == STREAM_LEGACY && other->branch &&
           !(other->flags & CU_STREAM_NON_BLOCKING);
}

CUresult capture_check_legacy(CUstream stream)
{
    CUresult result = CUDA_SUCCESS;
    for (CUstream other = stream->object.context->streams; captures && other; other = other->next)
        if (blocks(other, stream))
            result = capture_ruin(other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return result;
}

static bool restricts_this_thread(const struct capture *capture)
{
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    if (capture->thread == driver_thread())
        return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
           capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult capture_check_unsafe(void)
{
    CUresult result = CUDA_SUCCESS;
    for (const struct capture *capture = captures; capture; capture = capture->next)
        if (restricts_this_thread(capture))
            result = capture_forbid(capture->origin);
    return result;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    DRIVER_ENTER();
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

static CUresult check_valid(const struct capture *capture)
{
    return capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult capture_action(CUstream stream, const struct action *action)
{
    CUgraphNode node;
    struct branch *branch = stream->branch;
    TRY(check_valid(branch->capture));
    TRY(graph_add(branch->capture->graph, branch->tips.items, branch->tips.count, action, &node));
    branch->tips.count = 0;
    return nodes_merge(&branch->tips, &node, 1);
}

CUresult capture_work(CUstream stream, const struct work *work)
{
    static const CUgraphNodeType types[] = {
        [WORK_KERNEL] = CU_GRAPH_NODE_TYPE_KERNEL,      [WORK_COPY] = CU_GRAPH_NODE_TYPE_MEMCPY,
        [WORK_FILL] = CU_GRAPH_NODE_TYPE_MEMSET,        [WORK_CALL] = CU_GRAPH_NODE_TYPE_HOST,
        [WORK_VALUE] = CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
    };
    return capture_action(stream, &(struct action){.type = types[work->kind], .work = *work});
}

CUresult capture_record(CUstream stream, struct capture_point *point)
{
    const struct branch *branch = stream->branch;
    TRY(check_valid(branch->capture));
    point->capture = branch->capture->id;
    point->nodes.count = 0;
    return nodes_merge(&point->nodes, branch->tips.items, branch->tips.count);
}

CUresult capture_wait(CUstream stream, const struct capture_point *point)
{
    struct capture *capture = find(point->capture);
    REQUIRE(capture);
    TRY(check_valid(capture));
    if (stream->role == STREAM_LEGACY)
        return capture_ruin(capture->origin, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->branch && stream->branch->capture != capture)
        return capture_ruin(stream, capture_ruin(capture->origin, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    return join(capture, stream, point->nodes.items, point->nodes.count);
}

/* Captures into a new graph if `graph` is NULL. */
static CUresult begin(CUstream stream, CUgraph graph, const CUgraphNode *tips, size_t count,
                      CUstreamCaptureMode mode)
{
    bool owns_graph = !graph;
    TRY(stream_resolve(&stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
    if (stream->role == STREAM_LEGACY)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->branch || (graph && graph->capturing))
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = malloc(sizeof *capture);
    if (!capture || (owns_graph && graph_new(&graph) != CUDA_SUCCESS)) {
        free(capture);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *capture = (struct capture){.next = captures,
                                .id = driver_next_id(),
                                .thread = driver_thread(),
                                .mode = mode,
                                .origin = stream,
                                .graph = graph,
                                .owns_graph = owns_graph};
    captures = capture;
    graph->capturing = true;
    CUresult result = join(capture, stream, tips, count);
    if (result != CUDA_SUCCESS)
        dissolve(capture);
    return result;
}

static CUresult begin_in(CUstream stream, CUgraph graph, const CUgraphNode *tips,
                         const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode)
{
    (void)edges;
    TRY(graph_check_nodes(graph, tips, count));
    return begin(stream, graph, tips, count, mode);
}

static void set_reached(const struct nodes *nodes, bool reached)
{
    for (size_t i = 0; i < nodes->count; i++)
        nodes->items[i]->reached = reached;
}

/* Whether the first stream has come to depend on the work of all the others. */
static CUresult check_joined(const struct capture *capture)
{
    const struct nodes *all = &capture->graph->nodes;
    set_reached(all, false);
    set_reached(&capture->origin->branch->tips, true);
    for (size_t i = all->count; i-- > 0;)
        if (all->items[i]->reached)
            set_reached(&all->items[i]->dependencies, true);
    for (const struct branch *branch = capture->branches; branch; branch = branch->next)
        for (size_t i = 0; i < branch->tips.count; i++)
            if (!branch->tips.items[i]->reached)
                return CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    return CUDA_SUCCESS;
}

static CUresult verdict(const struct capture *capture)
{
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != driver_thread())
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    TRY(check_valid(capture));
    return check_joined(capture);
}

static CUresult end(CUstream stream, CUgraph *graph)
{
    TRY(stream_resolve(&stream));
    if (graph)
        *graph = NULL;
    if (!stream->branch)
        return CUDA_ERROR_ILLEGAL_STATE;
    struct capture *capture = stream->branch->capture;
    if (capture->origin != stream)
        return capture_ruin(stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    CUresult result = verdict(capture);
    if (result == CUDA_SUCCESS && graph) {
        *graph = capture->graph;
        capture->owns_graph = false;
    }
    dissolve(capture);
    return result;
}

static CUresult read_status(CUstream stream, CUstreamCaptureStatus *status)
{
    for (CUstream other = stream->object.context->streams; captures && other; other = other->next)
        if (blocks(other, stream))
            return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    if (!stream->branch)
        *status = CU_STREAM_CAPTURE_STATUS_NONE;
    else if (stream->branch->capture->invalid)
        *status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    else
        *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

static CUresult describe(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                         CUgraph *graph, const CUgraphNode **tips, const CUgraphEdgeData **edges,
                         size_t *count)
{
    static const CUgraphEdgeData plain_edges[256];
    TRY(stream_resolve(&stream));
    REQUIRE(status && (tips || !edges));
    TRY(read_status(stream, status));
    const struct branch *branch = stream->branch;
    if (!branch || branch->capture->invalid)
        return CUDA_SUCCESS;
    if (edges && branch->tips.count > sizeof plain_edges / sizeof *plain_edges)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (id)
        *id = branch->capture->id;
    if (graph)
        *graph = branch->capture->graph;
    if (tips)
        *tips = branch->tips.items;
    if (edges)
        *edges = plain_edges;
    if (count)
        *count = branch->tips.count;
    return CUDA_SUCCESS;
}

BOTH_FLAVOURS(cuStreamBeginCapture, _ptsz, (CUstream stream),
              begin(STREAM(stream), NULL, NULL, 0, CU_STREAM_CAPTURE_MODE_GLOBAL))
BOTH_FLAVOURS(cuStreamBeginCapture_v2, _ptsz, (CUstream stream, CUstreamCaptureMode mode),
              begin(STREAM(stream), NULL, NULL, 0, mode))
BOTH_FLAVOURS(cuStreamBeginCaptureToGraph, _ptsz,
              (CUstream stream, CUgraph graph, const CUgraphNode *tips,
               const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode),
              begin_in(STREAM(stream), graph, tips, edges, count, mode))
BOTH_FLAVOURS(cuStreamEndCapture, _ptsz, (CUstream stream, CUgraph *graph),
              end(STREAM(stream), graph))
BOTH_FLAVOURS(cuStreamIsCapturing, _ptsz, (CUstream stream, CUstreamCaptureStatus *status),
              describe(STREAM(stream), status, NULL, NULL, NULL, NULL, NULL))
BOTH_FLAVOURS(cuStreamGetCaptureInfo, _ptsz,
              (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id),
              describe(STREAM(stream), status, id, NULL, NULL, NULL, NULL))
BOTH_FLAVOURS(cuStreamGetCaptureInfo_v2, _ptsz,
              (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
               const CUgraphNode **tips, size_t *count),
              describe(STREAM(stream), status, id, graph, tips, NULL, count))
BOTH_FLAVOURS(cuStreamGetCaptureInfo_v3, _ptsz,
              (CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
               const CUgraphNode **tips, const CUgraphEdgeData **edges, size_t *count),
              describe(STREAM(stream), status, id, graph, tips, edges, count))
