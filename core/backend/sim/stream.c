/* Streams and events. */
#include "backend/sim/machine.h"

#include <stdlib.h>

/* The handle and ID of this thread's own stream on each device. A reset leaves them naming nothing. */
static _Thread_local struct {
    uintptr_t handle;
    ga_id id;
} own_streams[GA_MAX_DEVICES];

sim_stream *sim_new_stream(int device, bool blocking) {
    sim_stream *stream = malloc(sizeof *stream);
    if (stream)
        *stream = (sim_stream){.id = sim_new_id(), .device = device, .blocking = blocking};
    return stream;
}

static ga_result create_stream(gpualloc_stream *handle, bool blocking) {
    int device;
    GA_TRY(sim_here(&device));
    *handle = (gpualloc_stream)sim_table_add(&sim.streams, sim_new_stream(device, blocking));
    return *handle ? GA_SUCCESS : GA_NO_MEMORY;
}

static ga_result resolve_own(int device, sim_stream **stream) {
    *stream = sim_table_get(&sim.streams, own_streams[device].handle);
    if (*stream && (*stream)->id == own_streams[device].id)
        return GA_SUCCESS;
    gpualloc_stream handle;
    GA_TRY(create_stream(&handle, true));
    *stream = sim_table_get(&sim.streams, (uintptr_t)handle);
    own_streams[device].handle = (uintptr_t)handle;
    own_streams[device].id = (*stream)->id;
    return GA_SUCCESS;
}

ga_result sim_resolve(gpualloc_stream handle, sim_stream **stream) {
    if (!ga_stream_is_implicit(handle)) {
        *stream = sim_table_get(&sim.streams, (uintptr_t)handle);
        return *stream ? GA_SUCCESS : sim_violate("a stream was used after it was destroyed");
    }
    int device;
    GA_TRY(sim_here(&device));
    *stream = sim.devices[device].legacy;
    return ga_stream_is_legacy(handle) ? GA_SUCCESS : resolve_own(device, stream);
}

ga_result sim_stream_create(gpualloc_stream *stream) {
    SIM_LOCKED;
    return create_stream(stream, false);
}

gpualloc_stream ga_sim_create_blocking_stream(void) {
    SIM_LOCKED;
    gpualloc_stream stream = NULL;
    create_stream(&stream, true);
    return stream;
}

ga_result sim_stream_destroy(gpualloc_stream stream) {
    SIM_LOCKED;
    sim_stream *found;
    if (ga_stream_is_implicit(stream))
        return GA_INVALID_HANDLE;
    GA_TRY(sim_resolve(stream, &found));
    sim_table_remove(&sim.streams, (uintptr_t)stream);
    sim_orphan(found);
    return GA_SUCCESS;
}

ga_result sim_stream_id(gpualloc_stream stream, ga_id *id) {
    SIM_LOCKED;
    sim_stream *found;
    GA_TRY(sim_resolve(stream, &found));
    *id = found->id;
    return sim_break_capture(found);
}

ga_result sim_stream_capturing(gpualloc_stream stream, unsigned *yes) {
    SIM_LOCKED;
    sim_stream *found;
    GA_TRY(sim_resolve(stream, &found));
    *yes = found->capture != NULL;
    return ga_stream_is_legacy(stream) ? sim_legacy_allowed(found->device, false) : GA_SUCCESS;
}

ga_result sim_stream_context(gpualloc_stream stream, int *device, ga_id *id) {
    SIM_LOCKED;
    sim_stream *found;
    GA_TRY(sim_resolve(stream, &found));
    *device = found->device;
    *id = sim.devices[*device].context;
    return GA_SUCCESS;
}

ga_result sim_drain(gpualloc_stream handle) {
    sim_stream *stream;
    GA_TRY(sim_resolve(handle, &stream));
    GA_TRY(sim_break_capture(stream));
    GA_TRY(sim_order_with_legacy(stream));
    return sim_finish(sim_tail(stream));
}

ga_result sim_stream_synchronize(gpualloc_stream stream) {
    SIM_LOCKED;
    GA_TRY(sim_unsafe_call());
    return sim_drain(stream);
}

static ga_result submit(gpualloc_stream handle, sim_op op) {
    SIM_LOCKED;
    sim_stream *stream;
    GA_TRY(sim_resolve(handle, &stream));
    return sim_submit(stream, op);
}

ga_result sim_stream_stall(gpualloc_stream stream, uint32_t microseconds) {
    return submit(stream, (sim_op){.kind = SIM_STALL, .turns = microseconds / 4});
}

void ga_sim_gate(gpualloc_stream stream, const atomic_bool *open) {
    submit(stream, (sim_op){.kind = SIM_STALL, .open = open, .turns = open ? 0 : UINT64_MAX});
}

void ga_sim_launch(gpualloc_stream stream, ga_callback kernel, void *argument) {
    submit(stream, (sim_op){.kind = SIM_KERNEL, .kernel = kernel, .argument = argument});
}

/* ---- Events ---- */

static ga_result resolve_event(ga_event handle, sim_event **event) {
    *event = sim_table_get(&sim.events, (uintptr_t)handle);
    if (*event)
        return GA_SUCCESS;
    sim_violate("an event was used after it was destroyed");
    return GA_ILLEGAL_ADDRESS;
}

ga_result sim_event_create(ga_event *event) {
    SIM_LOCKED;
    int device;
    GA_TRY(sim_here(&device));
    sim_event *created = calloc(1, sizeof *created);
    if (created)
        created->device = device;
    *event = (ga_event)sim_table_add(&sim.events, created);
    return *event ? GA_SUCCESS : GA_NO_MEMORY;
}

static void destroy_event(uintptr_t handle, sim_event *event) {
    sim_table_remove(&sim.events, handle);
    free(event->marks);
    free(event);
}

void sim_event_destroy(ga_event event) {
    SIM_LOCKED;
    sim_event *found;
    if (!resolve_event(event, &found))
        destroy_event((uintptr_t)event, found);
}

/* Empties the event, with room for `marks` marks. */
static ga_result rearm(ga_event handle, int device, size_t marks, sim_event **event) {
    GA_TRY(resolve_event(handle, event));
    if ((*event)->device != device)
        return sim_violate("an event was recorded on another device than its own");
    sim_mark *room = reallocarray((*event)->marks, marks, sizeof *room);
    if (!room)
        return GA_NO_MEMORY;
    **event = (sim_event){.device = device, .marks = room};
    return GA_SUCCESS;
}

ga_result sim_event_record(ga_event event, gpualloc_stream stream) {
    SIM_LOCKED;
    sim_stream *on;
    sim_event *found;
    GA_TRY(sim_resolve(stream, &on));
    if (!on->capture)
        GA_TRY(sim_order_with_legacy(on));
    GA_TRY(rearm(event, on->device, 1, &found));
    if (on->capture)
        return sim_capture_record(on, found);
    found->marks[found->count++] = sim_tail(on);
    return GA_SUCCESS;
}

ga_result sim_event_record_all(ga_event event, int device) {
    SIM_LOCKED;
    GA_TRY(sim_break_captures_on(device));
    size_t busy = 0;
    for (const sim_stream *stream = sim.busy; stream; stream = stream->next_busy)
        busy++;
    sim_event *found;
    GA_TRY(rearm(event, device, busy + 1, &found));
    for (const sim_stream *stream = sim.busy; stream; stream = stream->next_busy)
        if (stream->device == device)
            found->marks[found->count++] = sim_tail(stream);
    return GA_SUCCESS;
}

ga_result sim_stream_wait(gpualloc_stream stream, ga_event event) {
    SIM_LOCKED;
    sim_stream *waiter;
    sim_event *found;
    GA_TRY(sim_resolve(stream, &waiter));
    GA_TRY(resolve_event(event, &found));
    if (waiter->capture || found->capture)
        return sim_capture_wait(waiter, found);
    for (size_t i = 0; i < found->count; i++)
        GA_TRY(sim_submit(waiter, (sim_op){.kind = SIM_WAIT, .awaited = found->marks[i]}));
    return GA_SUCCESS;
}

static ga_result observe(ga_event handle, sim_event **event) {
    GA_TRY(sim_unsafe_call());
    GA_TRY(resolve_event(handle, event));
    if ((*event)->capture)
        return sim_violate("an event recorded in a capture was queried or waited for");
    return sim.violation ? GA_ILLEGAL_ADDRESS : GA_SUCCESS;
}

static const sim_mark *first_unreached(const sim_event *event) {
    for (size_t i = 0; i < event->count; i++)
        if (!sim_reached(event->marks[i]))
            return &event->marks[i];
    return NULL;
}

ga_result sim_event_query(ga_event event) {
    SIM_LOCKED;
    sim_event *found;
    GA_TRY(observe(event, &found));
    sim_jostle();
    return first_unreached(found) ? GA_NOT_READY : GA_SUCCESS;
}

ga_result sim_event_synchronize(ga_event event) {
    SIM_LOCKED;
    sim_event *found;
    GA_TRY(observe(event, &found));
    for (const sim_mark *mark; (mark = first_unreached(found));)
        GA_TRY(sim_finish(*mark));
    return GA_SUCCESS;
}

size_t sim_drop_streams_and_events(int device) {
    for (size_t i = 0; i < sim.streams.size; i++) {
        sim_stream *stream = sim.streams.objects[i];
        if (stream && stream->device == device) {
            sim_table_remove(&sim.streams, sim_table_handle(i));
            sim_orphan(stream);
        }
    }
    size_t events = 0;
    for (size_t i = 0; i < sim.events.size; i++) {
        sim_event *event = sim.events.objects[i];
        if (event && event->device == device) {
            destroy_event(sim_table_handle(i), event);
            events++;
        }
    }
    return events;
}
