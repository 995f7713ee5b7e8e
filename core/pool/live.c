/* Finding and describing live blocks. */
#include "base/host.h"
#include "pool/blocks.h"
#include "pool/region.h"

static ga_lane *lock_if_holds(const ga_block *block, uintptr_t address, bool inner) {
    ga_lane *lane = ga_home(block);
    if (!lane)
        return NULL;
    ga_acquire(&lane->lock);
    if (ga_lane_hosts(lane, block) && address - ga_start(block) < (inner ? block->size : 1))
        return lane;
    ga_release(&lane->lock);
    return NULL;
}

static ga_lane *lock_holder(uintptr_t address, bool inner, ga_block **block) {
    ga_lane *lane = lock_if_holds(*block = ga_map_find(address), address, false);
    for (unsigned tier = GA_TIERS; !lane && inner && ga_map_covers(address) && tier--;)
        lane = lock_if_holds(*block = ga_map_nearest(address, tier), address, true);
    return lane;
}

/* In guard mode the slack is a red zone. */
gpualloc_block_info ga_info_of(const ga_block *block, gpualloc_pool *pool) {
    return (gpualloc_block_info){.base = (void *)ga_start(block),
                                 .size = block->size - block->slack,
                                 .capacity = block->size - (block->has_margin ? block->slack : 0),
                                 .align = (size_t)1 << block->align_log2,
                                 .kind = pool->kind,
                                 .device = pool->device,
                                 .pool = pool,
                                 .tag = block->tag};
}

gpualloc_status ga_pool_list(gpualloc_pool *pool, gpualloc_block_info **blocks, size_t *count) {
    ga_pool_freeze(pool);
    size_t live = pool->idle->allocations - pool->idle->frees;
    GA_EACH_LANE (lane, pool)
        live += lane->allocations - lane->frees;
    *count = 0;
    *blocks = ga_host_alloc((live + 1) * sizeof **blocks);
    for (const ga_region *region = pool->regions; region && *blocks; region = region->next)
        for (const ga_block *block = region->first; block; block = block->right)
            if (ga_home(block))
                (*blocks)[(*count)++] = ga_info_of(block, pool);
    ga_pool_thaw(pool);
    return *blocks ? GPUALLOC_OK : GPUALLOC_OUT_OF_MEMORY;
}

bool ga_describe(const void *ptr, gpualloc_block_info *info) {
    ga_block *block;
    ga_lane *lane = lock_holder((uintptr_t)ptr, true, &block);
    if (!lane)
        return false;
    *info = ga_info_of(block, lane->pool);
    ga_release(&lane->lock);
    return true;
}

gpualloc_status ga_not_a_block(const void *ptr) {
    gpualloc_block_info info;
    if (ga_describe(ptr, &info) && info.base != ptr)
        return GA_FAIL(INVALID_POINTER, "%p is %zu bytes into the block at %p, not its start", ptr,
                       (uintptr_t)ptr - (uintptr_t)info.base, info.base);
    if (ga_map_covers((uintptr_t)ptr))
        return GA_FAIL(INVALID_POINTER, "%p is not in a live block: was it freed already?", ptr);
    return GA_FAIL(INVALID_POINTER, "%p is not gpualloc's memory: it is foreign, or was freed already", ptr);
}

gpualloc_status ga_lock_block(const void *ptr, bool inner, ga_block **block, ga_lane **lane) {
    *lane = lock_holder((uintptr_t)ptr, inner, block);
    return GA_LIKELY(*lane) ? GPUALLOC_OK : ga_not_a_block(ptr);
}

gpualloc_status ga_pool_of(const void *ptr, bool inner, gpualloc_pool **pool) {
    ga_block *block;
    ga_lane *lane;
    GA_TRY(ga_lock_block(ptr, inner, &block, &lane));
    *pool = lane->pool;
    ga_release(&lane->lock);
    return GPUALLOC_OK;
}

gpualloc_status ga_mark_shared(const void *ptr, const ga_order *order) {
    ga_block *block;
    ga_lane *lane;
    ga_graph *graph = NULL;
    if (ga_key_is_capture(order->key)) {
        gpualloc_pool *pool;
        GA_TRY(ga_pool_of(ptr, true, &pool));
        GA_TRY(ga_capture_lane(pool, order, &lane));
        graph = lane->graph;
    }
    GA_TRY(ga_lock_block(ptr, true, &block, &lane));
    if (graph && block->graph && block->graph->gone) {
        ga_graph_release(block->graph);
        block->graph = NULL;
    }
    bool taken = graph && block->graph && block->graph != graph;
    if (!block->graph)
        block->graph = ga_graph_retain(graph);
    block->shared |= !taken;
    ga_release(&lane->lock);
    return taken ? GA_FAIL(UNSUPPORTED, "the block at %p already belongs to another captured graph", ptr)
                 : GPUALLOC_OK;
}
