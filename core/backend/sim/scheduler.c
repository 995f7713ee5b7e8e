/* When queued work runs. A wait runs only what it depends on, and everything else creeps forward by dice, so
 * work that nothing orders tends to land late and out of turn. */
#include "backend/sim/machine.h"
#include "base/noise.h"

#include <stdlib.h>
#include <unistd.h>

/* Past this, work runs faster than it is queued, as a real launch queue would make it. */
enum { BACKLOG_LIMIT = 512 };

static uint64_t roll(uint64_t sides) {
    return ga_noise_word(sim.options.seed, sim.dice++) % sides;
}

static sim_stream *busy_stream(ga_id id) {
    sim_stream *stream = sim.busy;
    while (stream && stream->id != id)
        stream = stream->next_busy;
    return stream;
}

sim_mark sim_tail(const sim_stream *stream) {
    return (sim_mark){stream->id, stream->queued};
}

bool sim_reached(sim_mark mark) {
    const sim_stream *stream = busy_stream(mark.stream);
    return !stream || stream->done >= mark.position;
}

ga_result sim_append(sim_stream *stream, sim_op op) {
    sim_op *queued = malloc(sizeof *queued);
    if (!queued) {
        free(op.snapshot);
        return GA_NO_MEMORY;
    }
    *queued = op;
    queued->next = NULL;
    if (stream->first) {
        stream->last->next = queued;
    } else {
        stream->first = queued;
        stream->next_busy = sim.busy;
        sim.busy = stream;
    }
    stream->last = queued;
    stream->queued++;
    sim.backlog++;
    return GA_SUCCESS;
}

ga_result sim_order_with_legacy(sim_stream *stream) {
    if (!stream->blocking)
        return GA_SUCCESS;
    const sim_stream *legacy = sim.devices[stream->device].legacy;
    if (stream == legacy)
        GA_TRY(sim_legacy_allowed(stream->device, true));
    for (sim_stream *other = sim.busy; other; other = other->next_busy)
        if (other != stream && other->blocking && other->device == stream->device &&
            (stream == legacy || other == legacy))
            GA_TRY(sim_append(stream, (sim_op){.kind = SIM_WAIT, .awaited = sim_tail(other)}));
    return GA_SUCCESS;
}

ga_result sim_submit(sim_stream *stream, sim_op op) {
    if (stream->capture)
        return sim_capture_op(stream, op);
    ga_result result = sim_order_with_legacy(stream);
    if (result) {
        free(op.snapshot);
        return result;
    }
    GA_TRY(sim_append(stream, op));
    sim_jostle();
    return GA_SUCCESS;
}

static void retire(sim_stream *stream) {
    sim_stream **link = &sim.busy;
    while (*link != stream)
        link = &(*link)->next_busy;
    *link = stream->next_busy;
    if (stream->orphaned)
        free(stream);
}

void sim_orphan(sim_stream *stream) {
    stream->orphaned = true;
    if (!stream->first)
        free(stream);
}

static void run_first(sim_stream *stream) {
    sim_op *op = stream->first;
    sim.running_device = stream->device;
    if (op->kind == SIM_COPY)
        sim_run_copy(op);
    else if (op->kind == SIM_FILL)
        sim_run_fill(op);
    else if (op->kind == SIM_NOISE)
        sim_run_noise(op);
    else if (op->kind == SIM_KERNEL)
        op->kernel(op->argument);
    stream->first = op->next;
    stream->done++;
    sim.backlog--;
    free(op->snapshot);
    free(op);
    if (!stream->first)
        retire(stream);
}

static bool is_shut_gate(const sim_op *op) {
    return op->open && !*op->open;
}

static bool is_unmet_wait(const sim_op *op) {
    return op->kind == SIM_WAIT && !sim_reached(op->awaited);
}

static void give_turn(sim_stream *stream) {
    sim_op *op = stream->first;
    if (op->turns)
        op->turns--;
    else if (!is_shut_gate(op) && !is_unmet_wait(op))
        run_first(stream);
}

void sim_jostle(void) {
    uint64_t turns = sim.backlog > BACKLOG_LIMIT ? 16 : roll(4) == 0 ? 1 + roll(6) : 0;
    for (; turns && sim.busy; turns--) {
        sim_stream *stream = sim.busy;
        for (uint64_t skips = roll(sim.backlog); skips % 64; skips--)
            stream = stream->next_busy ? stream->next_busy : sim.busy;
        give_turn(stream);
    }
}

ga_result sim_finish(sim_mark mark) {
    while (!sim_reached(mark)) {
        sim_stream *stream = busy_stream(mark.stream);
        while (is_unmet_wait(stream->first))
            stream = busy_stream(stream->first->awaited.stream);
        if (is_shut_gate(stream->first)) {
            pthread_mutex_unlock(&sim_mutex);
            usleep(100);
            pthread_mutex_lock(&sim_mutex);
        } else {
            run_first(stream);
        }
    }
    return sim.violation ? GA_ILLEGAL_ADDRESS : GA_SUCCESS;
}

ga_result sim_finish_device(int device) {
    for (sim_stream *stream = sim.busy; stream;) {
        if (stream->device == device) {
            sim_finish(sim_tail(stream));
            stream = sim.busy;
        } else {
            stream = stream->next_busy;
        }
    }
    return sim.violation ? GA_ILLEGAL_ADDRESS : GA_SUCCESS;
}
