#include "data/queue.h"

#include "pool/blocks.h"

gpualloc_status ga_queue_open(ga_queue *queue, const ga_order *order, int device) {
    *queue = (ga_queue){.order = order, .stream = order ? order->handle : GA_LEGACY_STREAM, .device = device};
    GA_TRY(order ? ga_device_of_stream(order->handle, &queue->device) : ga_device_open(&queue->device));
    GA_TRY(ga_enter(queue->device, &queue->pushed));
    queue->capture_mode = ga_relax();
    return GPUALLOC_OK;
}

static gpualloc_status wait_for(const ga_queue *queue) {
    return ga_checked(ga_driver.stream_synchronize(queue->stream), "wait for a stream");
}

gpualloc_status ga_queue_close(ga_queue *queue, gpualloc_status status) {
    if (!status && !queue->order)
        status = wait_for(queue);
    ga_unrelax(queue->capture_mode);
    ga_leave(queue->pushed);
    return status;
}

gpualloc_status ga_queue_copy(const ga_queue *queue, void *dst, const void *src, size_t size) {
    return ga_checked(ga_driver.copy(dst, src, size, queue->stream), "copy");
}

gpualloc_status ga_catch_up(const ga_order *order, int device) {
    ga_queue queue;
    if (ga_is_captured(order))
        return GA_FAIL(UNSUPPORTED, "this call would have to wait for a stream that is being captured");
    GA_TRY(ga_queue_open(&queue, order, device));
    return ga_queue_close(&queue, order ? wait_for(&queue) : GPUALLOC_OK);
}

gpualloc_status ga_scratch_alloc(const ga_queue *queue, gpualloc_kind kind, size_t size, char **scratch) {
    gpualloc_pool *pool;
    GA_TRY(ga_standing_pool(&pool, GA_SCRATCH, kind, queue->device));
    ga_want want = ga_want_bytes(size, 0, NULL);
    return ga_alloc(pool, queue->order, &want, (void **)scratch);
}

void ga_scratch_free(const ga_queue *queue, char *scratch) {
    if (ga_free_on_any_stream(scratch, queue->stream))
        ga_free(scratch, GA_FREE_DEFERRED);
}

enum { SLOTS = 3 };

static gpualloc_status mark(const ga_queue *queue, ga_event *event) {
    ga_event made = *event;
    if (!made)
        GA_TRY(ga_checked(ga_driver.event_create(&made), "create an event"));
    *event = made;
    return ga_checked(ga_driver.event_record(made, queue->stream), "record an event");
}

/* The last piece needs no event: the stream's end is its end. */
static gpualloc_status pass_pieces(ga_relay *relay, char *slots, ga_event *events) {
    size_t piece = relay->piece, pieces = ga_pieces(relay->total, piece);
    for (size_t next = 0; next < pieces + SLOTS; next++) {
        size_t index = next % SLOTS, done = next - SLOTS;
        char *slot = slots + ga_min(index, pieces - 1) * piece * relay->unit_bytes;
        if (next >= SLOTS) {
            GA_TRY(done + 1 < pieces
                       ? ga_checked(ga_driver.event_synchronize(events[index]), "wait for an event")
                       : wait_for(relay->queue));
            if (relay->receive)
                relay->receive(relay, done * piece, ga_min(piece, relay->total - done * piece), slot);
        }
        if (next < pieces)
            GA_TRY(relay->send(relay, next * piece, ga_min(piece, relay->total - next * piece), slot));
        if (next + 1 < pieces)
            GA_TRY(mark(relay->queue, &events[index]));
    }
    return GPUALLOC_OK;
}

gpualloc_status ga_relay_run(ga_relay *relay) {
    char *slots;
    size_t bytes = ga_min(relay->total, SLOTS * relay->piece) * relay->unit_bytes;
    GA_TRY(ga_scratch_alloc(relay->queue, GPUALLOC_PINNED, bytes, &slots));
    ga_event events[SLOTS] = {0};
    gpualloc_status status = pass_pieces(relay, slots, events);
    for (size_t index = 0; index < SLOTS && events[index]; index++)
        ga_driver.event_destroy(events[index]);
    ga_free(slots, status ? GA_FREE_DEFERRED : GA_FREE_IDLE);
    return status;
}
