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

gpualloc_status ga_queue_wait(const ga_queue *queue);
gpualloc_status ga_queue_copy(const ga_queue *queue, void *dst, const void *src, size_t size);

/* The library's own memory, which no user's limit or statistics count. */
gpualloc_status ga_scratch_alloc(const ga_queue *queue, gpualloc_kind kind, size_t size, char **scratch);

/* Frees after the work now queued, and cannot fail. */
void ga_scratch_free(const ga_queue *queue, char *scratch);
