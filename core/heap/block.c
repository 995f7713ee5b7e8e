#include "heap/block.h"

#include "base/host.h"

#include <sys/mman.h>

enum { BATCH = 64 };

/* Record 0 links the chunks. */
#define CHUNK_BYTES GA_HUGE_PAGE
#define CHUNK_RECORDS (CHUNK_BYTES / sizeof(ga_block))

static struct {
    ga_lock lock;
    ga_spares returned;
    ga_block *chunk;
    size_t untouched; /* records at the end of `chunk` that were never handed out */
    size_t lent;
} store;

static bool add_chunk(void) {
    ga_block *chunk = ga_host_map(CHUNK_BYTES, CHUNK_BYTES);
    if (!chunk)
        return false;
    /* A program that outgrows one chunk has enough blocks to miss the TLB on them. */
    if (store.chunk)
        madvise(chunk, CHUNK_BYTES, MADV_HUGEPAGE);
    chunk->next = store.chunk;
    store.chunk = chunk;
    store.untouched = CHUNK_RECORDS - 1;
    return true;
}

bool ga_spares_refill(ga_spares *spares) {
    ga_acquire(&store.lock);
    size_t added = 0;
    for (; added < BATCH && store.returned.count; added++)
        ga_spares_push(spares, ga_spares_pop(&store.returned));
    for (; added < BATCH && (store.untouched || add_chunk()); added++)
        ga_spares_push(spares, &store.chunk[CHUNK_RECORDS - store.untouched--]);
    store.lent += added;
    ga_release(&store.lock);
    return added == BATCH;
}

void ga_spares_return(ga_spares *spares, size_t keep) {
    if (spares->count <= keep)
        return;
    ga_acquire(&store.lock);
    store.lent -= spares->count - keep;
    while (spares->count > keep)
        ga_spares_push(&store.returned, ga_spares_pop(spares));
    ga_release(&store.lock);
}

void ga_blocks_shutdown(void) {
    if (store.lent)
        return;
    for (ga_block *older; store.chunk; store.chunk = older) {
        older = store.chunk->next;
        ga_host_unmap(store.chunk, CHUNK_BYTES);
    }
    store.returned = (ga_spares){0};
    store.untouched = 0;
}
