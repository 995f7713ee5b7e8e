/* What guard mode needs from a pool: a held block in front of a live one. */
#include "pool/blocks.h"
#include "pool/region.h"

/* Makes `to`, which has its place in the chain, the live block that `from` was. */
static void pass_on(ga_lane *home, ga_block *to, const ga_block *from, size_t asked) {
    to->tag = from->tag;
    to->graph = from->graph;
    to->slack = (uint32_t)(to->size - asked);
    to->align_log2 = from->align_log2;
    to->shared = from->shared;
    to->has_margin = !from->has_margin;
    atomic_store_explicit(&to->owner, ga_owner(&home->heap, GA_LIVE), memory_order_release);
    ga_map_insert(to);
}

gpualloc_status ga_add_margin(void **ptr, size_t width) {
    ga_block *front;
    ga_lane *home;
    GA_TRY(ga_lock_block(*ptr, false, &front, &home));
    bool ready =
        home->heap.spares.count || ga_heap_prepare(&home->heap); /* a removal leaves the one needed */
    if (ready) {
        size_t asked = front->size - front->slack;
        ga_map_erase(front);
        GA_POKE(front->owner, GA_HELD);
        pass_on(home, ga_heap_split(&home->heap, front, width), front, asked);
        front->painted = false;
        home->live_capacity -= width;
        *ptr = (char *)*ptr + width;
    }
    ga_release(&home->lock);
    return ready ? GPUALLOC_OK : GPUALLOC_OUT_OF_MEMORY;
}

static gpualloc_status lock_with_margin(const void *ptr, ga_block **block, ga_lane **home) {
    GA_TRY(ga_lock_block(ptr, false, block, home));
    if ((*block)->has_margin)
        return GPUALLOC_OK;
    ga_release(&(*home)->lock);
    return GA_FAIL(INVALID_POINTER, "%p is not a live block: was it freed already?", ptr);
}

gpualloc_status ga_get_margin(const void *ptr, gpualloc_block_info *info, ga_margin *margin) {
    ga_block *block;
    ga_lane *home;
    GA_TRY(lock_with_margin(ptr, &block, &home));
    const ga_block *front = GA_PEEK(block->left);
    *info = ga_info_of(block, home->pool);
    info->capacity = block->size;
    *margin = (ga_margin){front->size, front->painted, block->shared, block->graph != NULL};
    ga_release(&home->lock);
    return GPUALLOC_OK;
}

gpualloc_status ga_mark_painted(const void *ptr) {
    ga_block *block;
    ga_lane *home;
    GA_TRY(lock_with_margin(ptr, &block, &home));
    GA_PEEK(block->left)->painted = true;
    ga_release(&home->lock);
    return GPUALLOC_OK;
}

void *ga_declaration_at(gpualloc_pool *pool, const void *ptr) {
    if (!pool->declares)
        return NULL;
    void *declaration = NULL;
    pthread_mutex_lock(&pool->lock);
    for (const ga_region *slab = pool->regions; slab; slab = slab->next)
        declaration = (uintptr_t)ptr - slab->start < slab->size ? slab->declaration : declaration;
    pthread_mutex_unlock(&pool->lock);
    return declaration;
}

gpualloc_status ga_remove_margin(const void *ptr) {
    ga_block *block;
    ga_lane *home;
    GA_TRY(lock_with_margin(ptr, &block, &home));
    ga_block *front = GA_PEEK(block->left);
    const ga_block was = {.tag = block->tag, .graph = block->graph, .epoch = block->epoch};
    size_t asked = block->size - block->slack;
    home->live_capacity += front->size;
    ga_map_erase(block);
    ga_heap_join_right(&home->heap, front);
    pass_on(home, front, &was, asked);
    ga_release(&home->lock);
    return GPUALLOC_OK;
}
