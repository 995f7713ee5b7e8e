/* A pool's life: creation, statistics, peers and the end. */
#include "pool/pool.h"

#include "base/host.h"
#include "pool/region.h"

#include <string.h>

/* A page costs the same to map whatever its size, and one live byte pins it. */
enum { PAGES_PER_POOL = 4096 };

static ga_lane *new_lane(gpualloc_pool *pool) {
    ga_lane *lane = ga_host_alloc(sizeof *lane + (size_t)ga_device_count * sizeof(ga_timeline));
    if (lane) {
        lane->pool = pool;
        lane->device = pool->device;
        lane->heap.epoch = lane->sorted_epoch = 1;
    }
    return lane;
}

ga_lane *ga_pool_add_lane(gpualloc_pool *pool) {
    ga_lane *lane = new_lane(pool);
    if (lane) {
        lane->next = pool->lanes;
        pool->lanes = lane;
        pool->lane_count++;
    }
    return lane;
}

static void free_lane(ga_lane *lane) {
    if (!lane)
        return;
    for (int device = 0; device < ga_device_count; device++)
        ga_timeline_destroy(&lane->timelines[device]);
    ga_graph_release(lane->graph);
    ga_spares_return(&lane->heap.spares, 0);
    ga_host_free(lane);
}

static void free_pool(gpualloc_pool *pool) {
    for (ga_lane *lane = pool->lanes, *next; lane; lane = next) {
        next = lane->next;
        free_lane(lane);
    }
    free_lane(pool->idle);
    ga_spares_return(&pool->vacant.spares, 0);
    pthread_mutex_destroy(&pool->lock);
    pthread_cond_destroy(&pool->buried);
    ga_host_free(pool);
}

gpualloc_status ga_pool_create(gpualloc_pool **pool, const gpualloc_pool_options *options) {
    gpualloc_pool *made = ga_host_alloc(sizeof *made);
    if (!made)
        return GPUALLOC_OUT_OF_MEMORY;
    const ga_device_facts *facts = &ga_devices[options->device].facts;
    size_t all = options->kind == GPUALLOC_DEVICE ? facts->total_bytes : ga_host_total();
    made->kind = options->kind;
    made->device = options->device;
    made->limit = options->limit ? ga_min(options->limit, all) : all;
    if (options->kind == GPUALLOC_DEVICE && facts->maps_pages && !options->ipc)
        made->page_size = (size_t)1 << ga_log2(ga_max(made->limit / PAGES_PER_POOL, GA_UNIT));
    made->declares = options->kind == GPUALLOC_DEVICE && options->ipc && ga_driver.sanitizer;
    made->routes = &made->own_routes;
    made->vacant.epoch = 1;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->buried, NULL);
    if (!(made->idle = new_lane(made)) || !(made->plain = ga_pool_add_lane(made))) {
        free_pool(made);
        return GPUALLOC_OUT_OF_MEMORY;
    }
    ga_pools_add(made);
    *pool = made;
    return GPUALLOC_OK;
}

static void add_counts(ga_lane *lane, gpualloc_stats *stats, size_t *live_capacity) {
    ga_acquire(&lane->lock);
    stats->live_bytes += lane->live_bytes;
    stats->allocations += lane->allocations;
    stats->frees += lane->frees;
    *live_capacity += lane->live_capacity;
    ga_release(&lane->lock);
}

void ga_pool_stats(gpualloc_pool *pool, gpualloc_stats *stats, size_t *live_capacity) {
    pthread_mutex_lock(&pool->lock);
    *stats = (gpualloc_stats){
        .reserved_bytes = pool->held, .peak_reserved_bytes = pool->peak_held, .limit_bytes = pool->limit};
    *live_capacity = 0;
    add_counts(pool->idle, stats, live_capacity);
    GA_EACH_LANE (lane, pool)
        add_counts(lane, stats, live_capacity);
    pthread_mutex_unlock(&pool->lock);
    stats->live_blocks = stats->allocations - stats->frees;
}

void ga_pool_freeze(gpualloc_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    GA_EACH_LANE (lane, pool)
        ga_acquire(&lane->lock);
    ga_acquire(&pool->idle->lock);
}

void ga_pool_thaw(gpualloc_pool *pool) {
    ga_release(&pool->idle->lock);
    GA_EACH_LANE (lane, pool)
        ga_release(&lane->lock);
    pthread_mutex_unlock(&pool->lock);
}

void ga_pool_on_oom(gpualloc_pool *pool, gpualloc_oom_callback callback, void *user) {
    pthread_mutex_lock(&pool->lock);
    pool->on_oom = callback;
    pool->on_oom_user = user;
    pthread_mutex_unlock(&pool->lock);
}

gpualloc_status ga_pool_share(gpualloc_pool *pool, int peer) {
    GA_TRY(ga_device_ready(pool->device));
    GA_TRY(ga_device_ready(peer));
    unsigned mode = ga_relax();
    pthread_mutex_lock(&pool->lock);
    /* Even a grant that fails midway has let the peer in somewhere, so frees must wait for it from now on. */
    pool->peers |= (ga_device_set)1 << pool->device;
    gpualloc_status status = pool->page_size ? ga_pages_share(pool, peer) : ga_slabs_share(pool, peer);
    if (!status)
        pool->peers |= (ga_device_set)1 << peer;
    pthread_mutex_unlock(&pool->lock);
    ga_unrelax(mode);
    return status;
}

static void wipe_lane(ga_lane *lane) {
    for (ga_block *block; (block = ga_pile_pop(&lane->parked));)
        ga_graph_release(block->graph);
    ga_graph_release(lane->graph);
    lane->graph = NULL;
    GA_POKE(lane->key, 0);
    GA_POKE(lane->trusted, NULL);
    lane->frees = lane->allocations;
    lane->live_bytes = lane->live_capacity = lane->shelved_bytes = lane->fresh_aside = 0;
    lane->waiting = (ga_pile){0};
    memset(lane->shelves, 0, sizeof lane->shelves);
    lane->heap = (ga_heap){.epoch = lane->heap.epoch, .spares = lane->heap.spares};
}

void ga_pool_wipe(gpualloc_pool *pool) {
    GA_EACH_LANE (lane, pool) {
        ga_acquire(&lane->lock);
        wipe_lane(lane);
        ga_release(&lane->lock);
    }
    ga_acquire(&pool->idle->lock);
    wipe_lane(pool->idle);
    ga_release(&pool->idle->lock);
    ga_regions_wipe(pool);
    pool->wipes++;
}

gpualloc_status ga_pool_destroy(gpualloc_pool *pool, ga_effort effort) {
    gpualloc_stats stats;
    size_t capacity;
    GA_TRY(ga_devices_refresh());
    ga_pool_stats(pool, &stats, &capacity);
    if (stats.live_blocks)
        return GA_FAIL(BUSY, "the pool still has %zu live blocks, of %s in all", stats.live_blocks,
                       ga_pretty(stats.live_bytes).text);
    GA_TRY(ga_pool_trim(pool, 0, effort));
    ga_pool_stats(pool, &stats, &capacity);
    if (stats.reserved_bytes)
        return GA_FAIL(BUSY, "a captured graph still uses the pool's memory: destroy the graph first");
    /* Off the list first, since a visitor may be waiting for one of the events. */
    ga_pools_remove(pool);
    free_pool(pool);
    return GPUALLOC_OK;
}
