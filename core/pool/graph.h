/* A captured graph, as far as memory cares: it may run again until it is gone. */
#pragma once

#include "backend/backend.h"

#include <stdatomic.h>

typedef struct ga_graph {
    _Atomic size_t references; /* the driver's until it is gone, and each lane's and block's */
    atomic_bool gone;
} ga_graph;

/* How many graphs have gone, so that lanes can tell when their parked blocks are worth a look. */
extern _Atomic uint64_t ga_graphs_gone;

/* Follows the graph that the stream is being captured into. The caller gets one reference. */
gpualloc_status ga_graph_watch(gpualloc_stream stream, ga_graph **graph);

/* Both accept null. */
ga_graph *ga_graph_retain(ga_graph *graph);
void ga_graph_release(ga_graph *graph);
