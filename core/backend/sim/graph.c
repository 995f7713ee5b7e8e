/* Stream capture and graphs. Each stream of a capture records a branch, and a launch runs every branch on a
 * stream of its own, so branches race as they may on a GPU. */
#include "backend/sim/machine.h"

#include <stdlib.h>

enum { MAX_BRANCHES = 16 };

typedef struct watcher {
    struct watcher *next;
    ga_callback gone;
    void *argument;
} watcher;

struct sim_graph {
    ga_id id;
    int device;
    bool invalidated;
    bool blocking;              /* some stream of the capture is */
    ga_sim_graph *next_capture; /* while it is being captured */
    sim_op *first, **end;
    unsigned branches;
    uint64_t lengths[MAX_BRANCHES];
    size_t references; /* the user's, and one for each launch in flight */
    sim_mark last_launch;
    watcher *watchers;
};

/* ---- What breaks a capture ---- */

static ga_result invalidate(ga_sim_graph *graph) {
    graph->invalidated = true;
    return GA_BREAKS_CAPTURE;
}

ga_result sim_break_capture(sim_stream *stream) {
    return stream->capture ? invalidate(stream->capture) : GA_SUCCESS;
}

ga_result sim_break_captures_on(int device) {
    ga_result result = GA_SUCCESS;
    for (ga_sim_graph *graph = sim.captures; graph; graph = graph->next_capture)
        if (graph->device == device)
            result = invalidate(graph);
    return result;
}

ga_result sim_unsafe_call(void) {
    ga_result result = GA_SUCCESS;
    for (ga_sim_graph *graph = sim.captures; graph && !sim_thread_is_relaxed(); graph = graph->next_capture)
        result = invalidate(graph);
    return result;
}

ga_result sim_legacy_allowed(int device, bool touching) {
    ga_result result = GA_SUCCESS;
    for (ga_sim_graph *graph = sim.captures; graph; graph = graph->next_capture)
        if (graph->device == device && graph->blocking)
            result = touching ? invalidate(graph) : GA_BREAKS_CAPTURE;
    return result;
}

/* ---- Recording ---- */

static ga_result join(ga_sim_graph *graph, sim_stream *stream) {
    if (graph->branches == MAX_BRANCHES)
        return invalidate(graph);
    stream->capture = graph;
    stream->branch = graph->branches++;
    graph->blocking |= stream->blocking;
    return GA_SUCCESS;
}

ga_result ga_sim_begin_capture(gpualloc_stream stream) {
    SIM_LOCKED;
    sim_stream *origin;
    GA_TRY(sim_resolve(stream, &origin));
    if (origin->capture || ga_stream_is_legacy(stream))
        return GA_BREAKS_CAPTURE;
    ga_sim_graph *graph = malloc(sizeof *graph);
    if (!graph)
        return GA_NO_MEMORY;
    *graph = (ga_sim_graph){.id = sim_new_id(),
                            .device = origin->device,
                            .next_capture = sim.captures,
                            .end = &graph->first,
                            .references = 1};
    sim.captures = graph;
    return join(graph, origin);
}

ga_result sim_capture_op(sim_stream *stream, sim_op op) {
    ga_sim_graph *graph = stream->capture;
    if (graph->invalidated)
        return GA_BREAKS_CAPTURE;
    sim_op *node = malloc(sizeof *node);
    if (!node)
        return GA_NO_MEMORY;
    *node = op;
    node->branch = stream->branch;
    graph->lengths[stream->branch]++;
    *graph->end = node;
    graph->end = &node->next;
    return GA_SUCCESS;
}

ga_result sim_capture_record(sim_stream *stream, sim_event *event) {
    event->capture = stream->capture->id;
    event->marks[event->count++] = (sim_mark){stream->branch, stream->capture->lengths[stream->branch]};
    return GA_SUCCESS;
}

ga_result sim_capture_wait(sim_stream *stream, const sim_event *event) {
    ga_sim_graph *graph = sim.captures;
    while (graph && graph->id != event->capture)
        graph = graph->next_capture;
    if (stream->capture && stream->capture != graph)
        return invalidate(stream->capture);
    if (!graph)
        return GA_INVALID_VALUE;
    if (!stream->capture)
        GA_TRY(join(graph, stream));
    return sim_capture_op(stream, (sim_op){.kind = SIM_WAIT, .awaited = event->marks[0]});
}

static ga_result active_capture(gpualloc_stream handle, ga_sim_graph **graph) {
    sim_stream *stream;
    GA_TRY(sim_resolve(handle, &stream));
    *graph = stream->capture;
    return *graph && !(*graph)->invalidated ? GA_SUCCESS : GA_BREAKS_CAPTURE;
}

ga_result sim_capture_id(gpualloc_stream stream, ga_id *id) {
    SIM_LOCKED;
    ga_sim_graph *graph;
    GA_TRY(active_capture(stream, &graph));
    *id = graph->id;
    return GA_SUCCESS;
}

ga_result sim_capture_watch(gpualloc_stream stream, ga_callback gone, void *argument) {
    SIM_LOCKED;
    ga_sim_graph *graph;
    GA_TRY(active_capture(stream, &graph));
    watcher *added = malloc(sizeof *added);
    if (!added)
        return GA_NO_MEMORY;
    *added = (watcher){graph->watchers, gone, argument};
    graph->watchers = added;
    return GA_SUCCESS;
}

static void release(void *argument) {
    ga_sim_graph *graph = argument;
    if (--graph->references)
        return;
    for (sim_op *next; graph->first; graph->first = next) {
        next = graph->first->next;
        free(graph->first);
    }
    for (watcher *next; graph->watchers; graph->watchers = next) {
        next = graph->watchers->next;
        graph->watchers->gone(graph->watchers->argument);
        free(graph->watchers);
    }
    free(graph);
}

ga_sim_graph *ga_sim_end_capture(gpualloc_stream stream) {
    SIM_LOCKED;
    sim_stream *origin;
    if (sim_resolve(stream, &origin) || !origin->capture)
        return NULL;
    ga_sim_graph *graph = origin->capture, **link = &sim.captures;
    while (*link != graph)
        link = &(*link)->next_capture;
    *link = graph->next_capture;
    for (size_t i = 0; i < sim.streams.size; i++) {
        sim_stream *member = sim.streams.objects[i];
        if (member && member->capture == graph)
            member->capture = NULL;
    }
    if (!graph->invalidated)
        return graph;
    release(graph);
    return NULL;
}

/* ---- Launching ---- */

static ga_result await(sim_stream *stream, sim_mark mark) {
    return sim_append(stream, (sim_op){.kind = SIM_WAIT, .awaited = mark});
}

static ga_result launch(ga_sim_graph *graph, sim_stream *stream, sim_stream **branches) {
    GA_TRY(sim_order_with_legacy(stream));
    GA_TRY(await(stream, graph->last_launch)); /* a graph never runs beside itself */
    for (unsigned i = 0; i < graph->branches; i++) {
        if (!(branches[i] = sim_new_stream(graph->device, false)))
            return GA_NO_MEMORY;
        GA_TRY(await(branches[i], sim_tail(stream)));
    }
    for (const sim_op *node = graph->first; node; node = node->next) {
        sim_op op = *node;
        if (op.kind == SIM_WAIT)
            op.awaited = (sim_mark){branches[op.awaited.stream]->id, op.awaited.position + 1};
        GA_TRY(sim_append(branches[op.branch], op));
    }
    for (unsigned i = 0; i < graph->branches; i++)
        GA_TRY(await(stream, sim_tail(branches[i])));
    GA_TRY(sim_append(stream, (sim_op){.kind = SIM_KERNEL, .kernel = release, .argument = graph}));
    graph->references++;
    graph->last_launch = sim_tail(stream);
    return GA_SUCCESS;
}

void ga_sim_launch_graph(ga_sim_graph *graph, gpualloc_stream stream) {
    SIM_LOCKED;
    sim_stream *on, *branches[MAX_BRANCHES] = {0};
    if (sim_resolve(stream, &on) || launch(graph, on, branches))
        sim_violate("a graph could not be launched");
    for (unsigned i = 0; i < MAX_BRANCHES && branches[i]; i++)
        sim_orphan(branches[i]);
}

void ga_sim_destroy_graph(ga_sim_graph *graph) {
    SIM_LOCKED;
    release(graph);
}
