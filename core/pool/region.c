/* What paged regions and slabs have in common. */
#include "pool/region.h"

gpualloc_status ga_check_limit(const gpualloc_pool *pool, size_t bytes, ga_growth *growth) {
    size_t room = pool->limit - pool->held;
    if (bytes <= room)
        return GPUALLOC_OK;
    growth->shortfall = bytes - room;
    return GA_FAIL(OUT_OF_MEMORY, "%s more, in pages of %s, would pass the limit", ga_pretty(bytes).text,
                   ga_pretty(ga_max(pool->page_size, GA_UNIT)).text);
}

void ga_note_device_full(const gpualloc_pool *pool, size_t bytes, ga_growth *growth) {
    size_t available = 0;
    if (pool->kind == GPUALLOC_DEVICE)
        ga_device_available(pool->device, &available);
    growth->shortfall = bytes > available ? bytes - available : 1;
    growth->device_full = true;
}

gpualloc_status ga_regions_grow(gpualloc_pool *pool, ga_lane *lane, ga_growth *growth, ga_block **fresh) {
    if (growth->size > pool->limit)
        return GA_FAIL(OUT_OF_MEMORY, "%s is more than the pool may ever hold", ga_pretty(growth->size).text);
    GA_TRY((pool->page_size ? ga_pages_grow : ga_slabs_grow)(pool, lane, growth, fresh));
    /* A small request seldom makes a large pool grow, unless the pool is filling with small blocks. */
    if (growth->size <= GA_SHELF_LIMIT && pool->held > GA_CROWD_SPAN)
        ga_map_expect_crowd(ga_start(*fresh), (*fresh)->size);
    pool->peak_held = ga_max(pool->peak_held, pool->held);
    return GPUALLOC_OK;
}

gpualloc_status ga_regions_shed(gpualloc_pool *pool, ga_growth *growth) {
    growth->shed = 0;
    if (pool->page_size)
        return ga_pages_shed(pool, growth);
    ga_slabs_shed(pool, growth);
    return GPUALLOC_OK;
}

void ga_regions_wipe(gpualloc_pool *pool) {
    ga_heap *vacant = &pool->vacant;
    *vacant = (ga_heap){.epoch = vacant->epoch, .spares = vacant->spares};
    for (ga_region *region = pool->regions; region; region = region->next) {
        for (ga_block *block = region->first, *right; block; block = right) {
            right = block->right;
            if (ga_home(block))
                ga_graph_release(block->graph);
            if (ga_map_find(ga_start(block)) == block)
                ga_map_erase(block);
            ga_spares_push(&vacant->spares, block);
        }
        region->first = ga_heap_new_block(vacant, region->start, region->size);
        if (pool->page_size)
            ga_heap_give(vacant, region->first, 0);
    }
    while (!pool->page_size && pool->regions) {
        ga_region *slab = pool->regions;
        pool->regions = slab->next;
        ga_slabs_doom(pool, slab);
    }
}
