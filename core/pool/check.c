/* The consistency checker. It counts everything twice: as the lanes have it, and by walking the regions. */
#include "pool/region.h"

typedef struct census {
    size_t free, vacant, aside, live_capacity, live_bytes, live_blocks, held;
} census;

static const char *count_pile(const ga_lane *lane, const ga_block *block, bool in_map, size_t *bytes,
                              size_t *fresh) {
    for (; block; block = block->next) {
        if (GA_PEEK(block->owner) != GA_HELD)
            return "a block that was set aside is not marked held";
        if ((ga_map_find(ga_start(block)) == block) != in_map)
            return "the address map disagrees about a block that was set aside";
        *bytes += block->size;
        *fresh += block->epoch == lane->heap.epoch ? block->size : 0;
    }
    return NULL;
}

static const char *count_lane(const ga_lane *lane, census *total) {
    GA_TRY(ga_heap_check(&lane->heap));
    size_t shelved = 0, waiting = 0, parked = 0, fresh = 0, ignored = 0;
    for (size_t shelf = 0; shelf < GA_COUNT(lane->shelves); shelf++) {
        if (lane->shelves[shelf] && lane->shelves[shelf]->size != (shelf + 1) * GA_GRAIN)
            return "a block is on the wrong shelf";
        GA_TRY(count_pile(lane, lane->shelves[shelf], true, &shelved, &fresh));
    }
    GA_TRY(count_pile(lane, lane->waiting.top, false, &waiting, &fresh));
    GA_TRY(count_pile(lane, lane->parked.top, false, &parked, &ignored));
    if (shelved != lane->shelved_bytes || waiting != lane->waiting.bytes || parked != lane->parked.bytes ||
        fresh != lane->fresh_aside)
        return "a lane's counts of bytes set aside are wrong";
    total->free += lane->heap.bytes;
    total->aside += shelved + waiting + parked;
    total->live_capacity += lane->live_capacity;
    total->live_bytes += lane->live_bytes;
    total->live_blocks += lane->allocations - lane->frees;
    return NULL;
}

static const char *count_block(const gpualloc_pool *pool, const ga_region *region, const ga_block *block,
                               census *total) {
    if (ga_heap_has(&pool->vacant, block)) {
        total->vacant += block->size;
        return (ga_start(block) | block->size) % pool->page_size ? "a vacancy is not whole pages" : NULL;
    }
    for (size_t offset = ga_start(block) - region->start;
         pool->page_size && region->start + offset < ga_end(block);
         offset = ga_round_up(offset + 1, pool->page_size))
        if (!region->pages[offset / pool->page_size].mapped)
            return "a block lies on an unmapped page";
    if (!ga_map_covers(ga_start(block)) || !ga_map_covers(ga_end(block) - 1))
        return "a block lies outside the address map";
    const ga_lane *home = ga_home(block);
    if (!home) {
        *(GA_PEEK(block->owner) == GA_HELD ? &total->aside : &total->free) += block->size;
        return NULL;
    }
    total->live_capacity += block->size;
    total->live_bytes += block->size - block->slack;
    total->live_blocks++;
    if (home->pool != pool || ga_map_find(ga_start(block)) != block)
        return "a live block cannot be found from its address";
    return ga_start(block) % ((size_t)1 << block->align_log2) ? "a live block is misaligned" : NULL;
}

static const char *count_region(const gpualloc_pool *pool, const ga_region *region, census *total) {
    uintptr_t address = region->start;
    for (const ga_block *block = region->first, *left = NULL; block; left = block, block = block->right) {
        if (ga_start(block) != address || GA_PEEK(block->left) != left || !block->size)
            return "a region's chain of blocks has a gap or an overlap";
        GA_TRY(count_block(pool, region, block, total));
        address += block->size;
    }
    total->held += region->footprint;
    for (size_t page = 0; pool->page_size && page < region->size / pool->page_size; page++)
        total->held += region->pages[page].created ? pool->page_size : 0;
    return address == region->start + region->size ? NULL : "a region's blocks do not fill it";
}

static const char *find_fault(const gpualloc_pool *pool) {
    census kept = {.vacant = pool->vacant.bytes, .held = pool->held}, found = {.held = pool->burying};
    GA_TRY(ga_heap_check(&pool->vacant));
    GA_TRY(count_lane(pool->idle, &kept));
    GA_EACH_LANE (lane, pool)
        GA_TRY(count_lane(lane, &kept));
    for (const ga_region *region = pool->regions; region; region = region->next)
        GA_TRY(count_region(pool, region, &found));
    for (const ga_region *slab = pool->doomed; slab; slab = slab->next)
        found.held += slab->footprint;
    if (kept.live_capacity != found.live_capacity || kept.live_bytes != found.live_bytes ||
        kept.live_blocks != found.live_blocks)
        return "the counts of live blocks are wrong";
    /* More may be found held than is set aside: another thread may be halfway through a free. */
    if (kept.free != found.free || kept.vacant != found.vacant || kept.aside > found.aside)
        return "the lanes and the regions disagree about free memory";
    if (ga_lane_unfenced(pool->idle))
        return "the idle lane holds memory that waits for a fence";
    return kept.held != found.held || kept.held > pool->limit ? "the count of held bytes is wrong" : NULL;
}

gpualloc_status ga_pool_check(gpualloc_pool *pool) {
    ga_pool_freeze(pool);
    const char *fault = find_fault(pool);
    ga_pool_thaw(pool);
    return fault ? GA_FAIL(CORRUPTED, "the pool is corrupted: %s", fault) : GPUALLOC_OK;
}
