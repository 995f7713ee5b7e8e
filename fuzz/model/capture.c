/* The model's operations on graphs. */
#include "world.h"

#include "pool/pool.h"

static void hold(shadow_graph *made, const void *start, size_t size) {
    made->ranges[made->count++] = (gpualloc_range){start, size};
}

static void free_into(shadow_graph *made, shadow_stream *on) {
    shadow_block *used = &the.blocks[CHOOSE(BLOCKS)];
    gpualloc_range range = {used->start, used->size};
    bool own = used->made == made, fit = used->kind != GPUALLOC_DEVICE || used->device == on->device;
    if (!used->start || (!own && (used->made || used->shared || used->adrift || !fit ||
                                  (used->busy_on && used->busy_on != on))))
        return;
    if (free_on(used, on) && !own)
        hold(made, range.ptr, range.size);
}

/* Another stream's traffic must leave the capture alone, short of running out of memory. */
static void work_beside(const shadow_graph *made, const shadow_stream *captured, bool *pressed) {
    shadow_stream *on = choose_stream(-1);
    shadow_block passing = {.size = (size_t)256 << CHOOSE(14), .serial = ++the.serials};
    if (on == captured)
        return;
    SAY("  meanwhile, allocate and free %zu bytes", passing.size);
    *pressed |= !the.roomy;
    if (!succeeded(gpualloc_malloc_async((void **)&passing.start, passing.size, handle_of(on))))
        return;
    for (size_t i = 0; i < made->count; i++)
        INSIST((uintptr_t)passing.start - (uintptr_t)made->ranges[i].ptr >= made->ranges[i].size,
               "the capture still uses that memory");
    claim(&passing, on);
    MUST(gpualloc_free_async(passing.start, on->handle));
}

static void record_steps(shadow_graph *made, shadow_stream *on, bool *pressed) {
    for (size_t steps = 1 + CHOOSE(GRAPH_RANGES); steps-- && !*pressed;) {
        size_t step = CHOOSE(4);
        shadow_block *fresh = step < 2 ? allocate_block(on, true) : NULL;
        if (fresh) {
            fresh->made = made;
            hold(made, fresh->start, fresh->size);
        }
        if (step == 2)
            free_into(made, on);
        if (step == 3)
            work_beside(made, on, pressed);
    }
}

void drop_graph(shadow_graph *gone) {
    if (gone->handle)
        ga_sim_destroy_graph(gone->handle);
    *gone = (shadow_graph){0};
    for (shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++) {
        if (used->made == gone) {
            used->made = NULL;
            used->known = false;
            used->shared = used->adrift = true; /* launches may be in flight */
        }
    }
}

void capture_graph(void) {
    shadow_graph *made = &the.graphs[CHOOSE(GRAPHS)];
    shadow_stream *on = &the.streams[FIRST_CREATED + CHOOSE(STREAMS - FIRST_CREATED)];
    if (made->handle || !on->exists || on->blocking)
        return;
    SAY("begin capture of graph %td on stream %td", made - the.graphs, on - the.streams);
    INSIST(!ga_sim_begin_capture(on->handle), "the capture did not begin");
    bool pressed = false;
    made->device = on->device;
    record_steps(made, on, &pressed);
    made->handle = ga_sim_end_capture(on->handle);
    SAY("end capture");
    INSIST(made->handle || pressed, "the capture was broken");
    /* A launch on another stream must still follow the work from before the capture, as CUDA requires. */
    if (made->handle && CHOOSE(2))
        MUST(gpualloc_stream_synchronize(on->handle));
    if (!made->handle)
        drop_graph(made);
}

void launch_graph(void) {
    shadow_graph *launched = &the.graphs[CHOOSE(GRAPHS)];
    if (!launched->handle)
        return;
    shadow_stream *on = choose_stream(launched->device);
    SAY("launch graph %td on stream %td", launched - the.graphs, on - the.streams);
    /* Before the launch, so that they are over by the time the graph can go. */
    for (size_t i = 0; i < launched->count; i++)
        use_late(on, launched->ranges[i].ptr, launched->ranges[i].size, the.serials, false);
    ga_sim_launch_graph(launched->handle, handle_of(on));
    if (CHOOSE(2))
        return;
    MUST(gpualloc_stream_synchronize(on->handle));
    for (shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++)
        if (used->start && used->made == launched)
            verify(used);
}

void destroy_graph(void) {
    shadow_graph *gone = &the.graphs[CHOOSE(GRAPHS)];
    SAY("destroy graph %td", gone - the.graphs);
    drop_graph(gone);
}
