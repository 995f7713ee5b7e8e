/* Resizing a live block where it lies. */
#include "pool/blocks.h"

/* Returns the tail that a shrink cut off, if any. */
static ga_block *reshape(ga_lane *home, ga_block *block, size_t size, bool *done) {
    ga_heap *idle = &home->pool->idle->heap;
    size_t before = block->size, capacity = ga_round_up(size, GA_GRAIN);
    ga_lane_unshelve(home->pool->idle);
    ga_block *right = block->right, *tail = NULL;
    *done = capacity == before ||
            (ga_heap_prepare(idle) &&
             (capacity < before || (ga_heap_has(idle, right) && before + right->size >= capacity)));
    if (!*done)
        return NULL;
    if (capacity != before) {
        ga_map_erase(block);
        if (capacity < before) {
            tail = ga_heap_split(idle, block, capacity);
            tail->graph = ga_graph_retain(block->graph);
            tail->shared = block->shared;
        } else {
            ga_heap_carve(idle, right, ga_start(right), capacity - before);
            ga_heap_join_right(idle, block);
        }
        ga_map_insert(block);
    }
    home->live_bytes += size - (before - block->slack);
    home->live_capacity += capacity - before;
    block->slack = (uint32_t)(capacity - size);
    return tail;
}

static gpualloc_status lock_and_reshape(void *ptr, size_t size, bool *done, ga_block **tail) {
    ga_block *block;
    ga_lane *home;
    GA_TRY(ga_lock_block(ptr, false, &block, &home));
    if (home != home->pool->idle)
        ga_acquire(&home->pool->idle->lock);
    *tail = reshape(home, block, size, done);
    ga_unlock_with_idle(home);
    return GPUALLOC_OK;
}

gpualloc_status ga_resize_in_place(void *ptr, size_t size, bool *done) {
    gpualloc_pool *pool;
    ga_block *tail = NULL;
    GA_TRY(ga_pool_of(ptr, false, &pool));
    unsigned mode = ga_relax();
    pthread_mutex_lock(&pool->lock);
    gpualloc_status status = lock_and_reshape(ptr, size, done, &tail);
    /* The neighbour may have been freed, and its fence have passed unseen. */
    if (!status && !*done && !(status = ga_harvest(pool, NULL, true)))
        status = lock_and_reshape(ptr, size, done, &tail);
    pthread_mutex_unlock(&pool->lock);
    ga_unrelax(mode);
    if (tail)
        ga_retire(pool, tail, GA_FREE_FENCED);
    return status;
}
