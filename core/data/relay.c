#include "data/relay.h"

#include "pool/blocks.h"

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
    for (size_t next = 0; next < pieces + relay->slots; next++) {
        size_t index = next % relay->slots, done = next - relay->slots;
        char *slot = slots + ga_min(index, pieces - 1) * piece * relay->unit_bytes;
        if (next >= relay->slots) {
            GA_TRY(done + 1 < pieces
                       ? ga_checked(ga_driver.event_synchronize(events[index]), "wait for an event")
                       : ga_queue_wait(relay->queue));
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
    relay->slots = relay->slots ? relay->slots : GA_MOST_SLOTS;
    size_t bytes = ga_min(relay->total, relay->slots * relay->piece) * relay->unit_bytes;
    bytes = ga_round_up(bytes, (size_t)1 << ga_log2(bytes)); /* a power of two, so that few slabs serve all */
    GA_TRY(ga_scratch_alloc(relay->queue, GPUALLOC_PINNED, bytes, &slots));
    ga_event events[GA_MOST_SLOTS] = {0};
    gpualloc_status status = pass_pieces(relay, slots, events);
    for (size_t index = 0; index < relay->slots && events[index]; index++)
        ga_driver.event_destroy(events[index]);
    ga_free(slots, status ? GA_FREE_DEFERRED : GA_FREE_IDLE);
    return status;
}
