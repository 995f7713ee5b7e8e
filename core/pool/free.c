/* Freeing, off the warm path. Once a block has been taken back, nothing can fail: where a fence or a lane
 * cannot be had, the block waits in the plain lane for a later fence. */
#include "pool/blocks.h"

/* Each fence is a small cost and stranded memory a lasting one, so probation lengthens as memory is stranded.
 * Streams of any given life span therefore stop adding to it. */
enum { SHORTEST_PROBATION = 32 };
#define STRANDED_PER_EXTRA_FENCE (256 * GA_KIB)

static void count_fence(ga_lane *lane, gpualloc_stream stream) {
    const gpualloc_pool *pool = lane->pool;
    if (!lane->on_probation) {
        lane->courtesy -= lane->courtesy > 0;
    } else if (pool->kind == GPUALLOC_DEVICE &&
               ++lane->age > SHORTEST_PROBATION + GA_PEEK(pool->stranded) / STRANDED_PER_EXTRA_FENCE) {
        lane->on_probation = false;
        if (!ga_stream_is_implicit(stream) && lane->device == pool->device)
            GA_POKE(lane->trusted, stream);
    }
}

void ga_pay_fence(ga_lane *lane, gpualloc_stream stream, ga_id verified_key) {
    ga_order order = {stream, verified_key};
    if ((!order.key && ga_order_query(stream, &order.key)) || order.key != GA_PEEK(lane->key)) {
        /* The next free takes the long way, and puts the lane on probation again if it is still
         * the stream's. */
        GA_POKE(lane->trusted, NULL);
        lane->on_probation = true;
    } else if (!ga_lane_fence(lane, &order)) {
        count_fence(lane, stream);
    }
    ga_release(&lane->lock);
}

void ga_retire(gpualloc_pool *pool, ga_block *block, ga_free_mode mode) {
    /* Any device may be using host memory, and a program can open cudaMalloc's slabs to peers behind our
     * back. */
    bool everywhere = mode == GA_FREE_DEFERRED || block->shared || !pool->page_size || GA_PEEK(pool->peers);
    ga_lane *plain = pool->plain;
    ga_acquire(&plain->lock);
    ga_lane_set_aside(plain, block);
    everywhere = plain->fence_everywhere |= everywhere;
    if (mode == GA_FREE_FENCED && !everywhere)
        ga_lane_fence_devices(plain, (ga_device_set)1 << pool->device);
    ga_release(&plain->lock);
    if (mode != GA_FREE_FENCED)
        return;
    ga_device_set devices;
    if (everywhere && !ga_devices_in_use(&devices)) {
        ga_acquire(&plain->lock);
        ga_lane_fence_devices(plain, devices);
        ga_release(&plain->lock);
    }
    /* This call may break a capture anyway, so it is the moment to win back what dead streams left. */
    if (GA_UNLIKELY(GA_PEEK(pool->sweep_due)))
        ga_sweep(pool);
}

static gpualloc_status take_back(const void *ptr, ga_block **block, gpualloc_pool **pool) {
    ga_lane *home;
    GA_TRY(ga_lock_block(ptr, false, block, &home));
    ga_lane_take_back(home, *block);
    *pool = home->pool;
    ga_release(&home->lock);
    return GPUALLOC_OK;
}

gpualloc_status ga_withdraw(const void *ptr, ga_block **block) {
    gpualloc_pool *pool;
    GA_TRY(take_back(ptr, block, &pool));
    ga_map_erase(*block);
    return GPUALLOC_OK;
}

void ga_restore_idle(gpualloc_pool *pool, ga_block *block) {
    ga_acquire(&pool->idle->lock);
    ga_heap_give(&pool->idle->heap, block, 0);
    ga_release(&pool->idle->lock);
}

static void put_idle(ga_lane *home, ga_block *block) {
    ga_lane *idle = home->pool->idle;
    if (home != idle) {
        ga_release(&home->lock);
        ga_acquire(&idle->lock);
    }
    ga_lane_put(idle, block, 0);
    ga_release(&idle->lock);
}

gpualloc_status ga_free(void *ptr, ga_free_mode mode) {
    ga_block *block;
    ga_lane *home;
    if (mode == GA_FREE_FENCED)
        GA_TRY(ga_devices_refresh());
    GA_TRY(ga_lock_block(ptr, false, &block, &home));
    ga_lane_take_back(home, block);
    if (mode == GA_FREE_IDLE && !block->graph) {
        put_idle(home, block);
        return GPUALLOC_OK;
    }
    ga_map_erase(block);
    ga_release(&home->lock);
    ga_retire(home->pool, block, mode == GA_FREE_IDLE ? GA_FREE_DEFERRED : mode);
    return GPUALLOC_OK;
}

/* Only what this capture allocated may be used again in it: an older block may hold input that every launch
 * reads, and the CPU would write to a host block long before the graph ran. */
static gpualloc_status free_in_capture(void *ptr, const ga_order *order) {
    ga_block *block;
    ga_lane *lane;
    gpualloc_pool *pool;
    GA_TRY(ga_pool_of(ptr, false, &pool));
    GA_TRY(ga_capture_lane(pool, order, &lane));
    GA_TRY(take_back(ptr, &block, &pool));
    ga_acquire(&lane->lock);
    if (block->graph == lane->graph && !block->shared && pool->kind == GPUALLOC_DEVICE) {
        ga_graph_release(block->graph);
        ga_lane_put(lane, block, lane->heap.epoch);
    } else {
        ga_map_erase(block);
        ga_pile_push(&lane->parked, block);
    }
    ga_release(&lane->lock);
    return GPUALLOC_OK;
}

/* The stream's lane, locked; or null. */
static ga_lane *lock_lane(gpualloc_pool *pool, const ga_order *order) {
    ga_lane *lane = ga_routed_lane(pool, order->key);
    if (lane)
        return lane;
    if (ga_pool_lock_for(pool, order, &lane))
        return NULL;
    ga_acquire(&lane->lock);
    pthread_mutex_unlock(&pool->lock);
    return lane;
}

gpualloc_status ga_free_on_any_stream(void *ptr, gpualloc_stream stream) {
    ga_order order;
    ga_block *block;
    gpualloc_pool *pool;
    GA_TRY(ga_order_identify(&order, stream));
    /* Before the block is taken back, since a reset that is noticed later would wipe it from under us. */
    GA_TRY(ga_devices_refresh());
    if (ga_key_is_capture(order.key))
        return free_in_capture(ptr, &order);
    GA_TRY(take_back(ptr, &block, &pool));
    ga_lane *lane = block->shared ? NULL : lock_lane(pool, &order);
    if (!lane) {
        ga_map_erase(block);
        ga_retire(pool, block, block->shared ? GA_FREE_FENCED : GA_FREE_DEFERRED);
        return GPUALLOC_OK;
    }
    bool reusable = pool->kind == GPUALLOC_DEVICE && !block->graph;
    if (reusable) {
        ga_lane_put(lane, block, lane->heap.epoch);
    } else {
        ga_map_erase(block);
        ga_lane_set_aside(lane, block);
    }
    if (!reusable || ga_lane_owes_fence(lane))
        ga_pay_fence(lane, stream, order.key);
    else
        ga_release(&lane->lock);
    return GPUALLOC_OK;
}
