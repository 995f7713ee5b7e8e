/* Work that passes through pinned memory in pieces, a few in flight at once. `send` queues a piece's work on
 * its slot; `receive`, if any, runs once that work is done. Pieces are sent, and received, in order. */
#pragma once

#include "data/queue.h"

enum { GA_MOST_SLOTS = 8 };

typedef struct ga_relay ga_relay;
struct ga_relay {
    const ga_queue *queue;
    size_t total, piece; /* in units of the caller's choosing */
    size_t unit_bytes;   /* what one unit takes in a slot */
    gpualloc_status (*send)(ga_relay *relay, size_t first, size_t count, char *slot);
    void (*receive)(ga_relay *relay, size_t first, size_t count, const char *slot);
    void *job;
    size_t slots; /* 0 for the most */
};

/* All work is done when it returns success. Not for use in a capture. */
gpualloc_status ga_relay_run(ga_relay *relay);
