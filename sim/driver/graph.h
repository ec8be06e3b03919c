/* Graphs. A node depends only on earlier ones, so they can run in the order of their creation. */
#pragma once

#include "driver/pool.h"

/* What a node does. */
struct action {
    CUgraphNodeType type;
    struct work work;
    struct region *region; /* that it allocates or frees */
    struct access access;  /* to what it allocates */
    CUgraph child;
};

struct nodes {
    CUgraphNode *items;
    size_t count;
};

struct CUgraphNode_st {
    struct object object;
    CUgraph graph;
    struct action action;
    struct nodes dependencies;
    bool reached; /* scratch, for finding a node's ancestors */
};

struct CUgraph_st {
    struct object object;
    struct nodes nodes;
    bool embedded;    /* a child node owns it */
    bool capturing;   /* a capture is adding to it */
    bool has_memory;  /* it or a child allocates or frees */
    CUgraphExec exec; /* the latest */
};

/* Adds those that the set lacks. */
CUresult nodes_merge(struct nodes *set, const CUgraphNode *items, size_t count);
void nodes_clear(struct nodes *set);

CUresult graph_new(CUgraph *graph);

/* Checks that the nodes are the graph's, and distinct. */
CUresult graph_check_nodes(CUgraph graph, const CUgraphNode *nodes, size_t count);

/* The node becomes an owner of the action's region, and on success the owner of its child. */
CUresult graph_add(CUgraph graph, const CUgraphNode *dependencies, size_t count,
                   const struct action *action, CUgraphNode *node);

/* The pool that a device's graphs allocate from. It shrinks only when told to. */
CUresult graph_pool(CUdevice device, CUmemoryPool *pool);

/* The caller must disown the new region. */
CUresult action_allocate(const CUmemPoolProps *properties, struct access access, size_t size,
                         struct action *action);
CUresult action_free(CUdeviceptr address, struct action *action);
