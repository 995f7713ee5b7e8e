/* Where one call's work goes: a stream, with its device current and the thread in relaxed capture mode. */
#pragma once

#include "data/data.h"

typedef struct ga_queue {
    const ga_order *order;
    gpualloc_stream stream;
    int device;
    bool pushed;
    unsigned capture_mode;
} ga_queue;

/* With no order, opens the legacy stream of `device`. */
gpualloc_status ga_queue_open(ga_queue *queue, const ga_order *order, int device);

/* Passes `status` on; in a plain call, after waiting for the work. */
gpualloc_status ga_queue_close(ga_queue *queue, gpualloc_status status);

gpualloc_status ga_queue_copy(const ga_queue *queue, void *dst, const void *src, size_t size);

/* The library's own memory, which no user's limit or statistics count. */
gpualloc_status ga_scratch_alloc(const ga_queue *queue, gpualloc_kind kind, size_t size, char **scratch);

/* Frees after the work now queued, and cannot fail. */
void ga_scratch_free(const ga_queue *queue, char *scratch);

/* Work that passes through pinned memory in pieces, a few in flight at once. `send` queues a piece's work on
 * its slot; `receive`, if any, runs once that work is done. Pieces are sent, and received, in order. */
typedef struct ga_relay ga_relay;
struct ga_relay {
    const ga_queue *queue;
    size_t total, piece; /* in units of the caller's choosing */
    size_t unit_bytes;   /* what one unit takes in a slot */
    gpualloc_status (*send)(ga_relay *relay, size_t first, size_t count, char *slot);
    void (*receive)(ga_relay *relay, size_t first, size_t count, const char *slot);
    void *job;
};

/* All work is done when it returns success. Not for use in a capture. */
gpualloc_status ga_relay_run(ga_relay *relay);
