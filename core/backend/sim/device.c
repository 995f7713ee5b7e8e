/* Devices, contexts, and the calling thread's view of them. */
#include "backend/sim/machine.h"

#include <stdio.h>
#include <stdlib.h>

sim_machine sim;
pthread_mutex_t sim_mutex = PTHREAD_MUTEX_INITIALIZER;

enum { STACK_DEPTH = 8 };

static _Thread_local struct {
    int stack[STACK_DEPTH]; /* each a device plus one; 0 for no context */
    int top;
    unsigned capture_mode;
} thread;

ga_id sim_new_id(void) {
    static ga_id last;
    return ++last;
}

ga_result sim_violate(const char *what) {
    if (!sim.violation)
        sim.violation = what;
    return GA_ILLEGAL_ADDRESS;
}

const char *ga_sim_violation(void) {
    SIM_LOCKED;
    return sim.violation;
}

ga_result sim_here(int *device) {
    *device = thread.stack[thread.top] - 1;
    if (*device < 0)
        return GA_NO_CONTEXT;
    return sim.devices[*device].context ? GA_SUCCESS : GA_CONTEXT_DESTROYED;
}

bool sim_thread_is_relaxed(void) {
    return thread.capture_mode == GA_CAPTURE_RELAXED;
}

static void swap_capture_mode(unsigned *mode) {
    unsigned old = thread.capture_mode;
    thread.capture_mode = *mode;
    *mode = old;
}

ga_result sim_device_count(int *count) {
    *count = sim.options.devices;
    return GA_SUCCESS;
}

ga_result sim_device_facts(int device, ga_device_facts *facts) {
    *facts = (ga_device_facts){.total_bytes = sim.options.memory, .maps_pages = true};
    snprintf(facts->name, sizeof facts->name, "Simulated GPU %d", device);
    return GA_SUCCESS;
}

ga_result sim_context_open(int device, ga_id *id) {
    SIM_LOCKED;
    sim_device *opened = &sim.devices[device];
    if (!opened->context) {
        if (!(opened->legacy = sim_new_stream(device, true)))
            return GA_NO_MEMORY;
        opened->context = sim_new_id();
    }
    *id = opened->context;
    return GA_SUCCESS;
}

ga_result sim_context_id(int device, ga_id *id) {
    SIM_LOCKED;
    *id = sim.devices[device].context;
    return *id ? GA_SUCCESS : GA_CONTEXT_DESTROYED;
}

ga_result sim_context_active(int device, bool *active) {
    SIM_LOCKED;
    *active = sim.devices[device].context != 0;
    return GA_SUCCESS;
}

ga_result sim_context_bind(int device) {
    thread.stack[thread.top] = device + 1;
    return GA_SUCCESS;
}

ga_result sim_context_push(int device) {
    if (thread.top + 1 == STACK_DEPTH)
        return GA_INVALID_VALUE;
    thread.top++;
    return sim_context_bind(device);
}

static void context_pop(void) {
    thread.top--;
}

ga_result sim_current_id(ga_id *id) {
    int device = thread.stack[thread.top] - 1;
    return device < 0 ? GA_NO_CONTEXT : sim_context_id(device, id);
}

ga_result sim_current_device(int *device) {
    *device = thread.stack[thread.top] ? thread.stack[thread.top] - 1 : 0;
    return GA_SUCCESS;
}

ga_result sim_peer_enable(int owner) {
    SIM_LOCKED;
    int device;
    GA_TRY(sim_here(&device));
    if (sim.devices[owner].peers >> device & 1)
        return GA_PEER_ALREADY_ENABLED;
    sim.devices[owner].peers |= 1U << device;
    return GA_SUCCESS;
}

void ga_sim_set_device(int device) {
    ga_id id;
    sim_context_open(device, &id);
    sim_context_bind(device);
}

void ga_sim_synchronize_device(int device) {
    SIM_LOCKED;
    sim_finish_device(device);
}

static size_t close_context(int device, bool pages_too) {
    sim_finish_device(device);
    size_t left = sim_drop_streams_and_events(device) + sim_drop_memory(device, pages_too);
    free(sim.devices[device].legacy);
    sim.devices[device] = (sim_device){.used = sim.devices[device].used};
    return left;
}

/* Mapped pages belong to the process and not to the context, so they outlast a reset. */
void ga_sim_reset_device(int device) {
    SIM_LOCKED;
    close_context(device, false);
}

size_t ga_sim_close(void) {
    SIM_LOCKED;
    size_t left = 0;
    for (int device = 0; device < sim.options.devices; device++)
        sim_finish_device(device);
    for (int device = 0; device < sim.options.devices; device++)
        left += close_context(device, true);
    sim_table *tables[] = {&sim.streams, &sim.events, &sim.pages};
    for (size_t i = 0; i < GA_COUNT(tables); i++) {
        free(tables[i]->objects);
        free(tables[i]->vacant);
    }
    sim = (sim_machine){0};
    thread.stack[0] = 0;
    return left;
}

static const char *describe(ga_result result) {
    const char *violation = ga_sim_violation();
    switch (result) {
    case GA_ILLEGAL_ADDRESS:
        return violation ? violation : "an illegal memory access";
    case GA_NO_MEMORY:
        return "out of memory";
    case GA_NO_CONTEXT:
    case GA_CONTEXT_DESTROYED:
        return "no usable context is current";
    case GA_INVALID_HANDLE:
        return "invalid handle";
    case GA_BREAKS_CAPTURE:
        return "not permitted while a stream is being captured";
    default:
        return "the call was refused";
    }
}

void ga_sim_open(ga_backend *backend, const ga_sim_options *options) {
    sim.options = *options;
#define LIST(name, parameters, arguments) .name = sim_##name,
    *backend = (ga_backend){.name = "sim",
                            .event_destroy = sim_event_destroy,
                            .context_pop = context_pop,
                            .swap_capture_mode = swap_capture_mode,
                            .describe = describe,
                            GA_DRIVER_CALLS(LIST)};
}
