/* Giving each stream, and each stream of a capture, a lane. Lanes are reused, never freed: a live block names
 * its lane only for the lock and the counts, so it does not mind. */
#include "pool/pool.h"

/* With this many, a lane that holds nothing is taken from its stream, which may well be dead. */
enum { PLENTY_OF_LANES = 256 };

/* In a capture the ID of a stream cannot be asked, so the handle must do. */
static uintptr_t stream_name(const ga_order *order) {
    return order->handle == GA_THREAD_STREAM ? (uintptr_t)pthread_self() : (uintptr_t)order->handle;
}

static ga_lane *find(gpualloc_pool *pool, const ga_order *order) {
    GA_EACH_LANE (lane, pool)
        if (GA_PEEK(lane->key) == order->key &&
            (!ga_key_is_capture(order->key) || lane->stream == stream_name(order)))
            return lane;
    return NULL;
}

/* Takes the lane from its stream if, after a harvest, it holds nothing. A lane that a harvest cannot drain is
 * simply passed over, whatever the reason. */
static bool vacate(ga_lane *lane) {
    if (lane == lane->pool->plain || ga_harvest_lane(lane, true))
        return false;
    ga_acquire(&lane->lock);
    bool drained = ga_lane_is_drained(lane);
    if (drained) {
        GA_POKE(lane->key, 0);
        GA_POKE(lane->trusted, NULL);
    }
    ga_release(&lane->lock);
    return drained;
}

static bool is_obsolete(ga_lane *lane, const ga_order *order) {
    ga_id key = GA_PEEK(lane->key);
    if (!key || lane->graph)
        return !key || lane->graph->gone;
    if (ga_key_is_capture(order->key) || ga_stream_is_implicit(order->handle) ||
        lane->stream != stream_name(order))
        return false;
    GA_POKE(lane->trusted, NULL); /* its handle has gone to a new stream */
    return true;
}

static ga_lane *unused_lane(gpualloc_pool *pool, const ga_order *order) {
    GA_EACH_LANE (lane, pool)
        if (is_obsolete(lane, order) && vacate(lane))
            return lane;
    for (size_t tries = 0; pool->lane_count >= PLENTY_OF_LANES && tries < PLENTY_OF_LANES; tries++) {
        ga_lane *lane = pool->reuse_cursor ? pool->reuse_cursor : pool->lanes;
        pool->reuse_cursor = lane->next;
        if (vacate(lane))
            return lane;
    }
    return ga_pool_add_lane(pool);
}

static gpualloc_status graph_for(gpualloc_pool *pool, const ga_order *order, ga_graph **graph) {
    GA_EACH_LANE (lane, pool) {
        if (GA_PEEK(lane->key) == order->key) {
            *graph = ga_graph_retain(lane->graph);
            return GPUALLOC_OK;
        }
    }
    return ga_graph_watch(order->handle, graph);
}

static gpualloc_status bind(gpualloc_pool *pool, const ga_order *order, int device, ga_lane **bound) {
    ga_graph *graph = NULL;
    ga_lane *lane = unused_lane(pool, order);
    if (!lane)
        return GPUALLOC_OUT_OF_MEMORY;
    if (ga_key_is_capture(order->key))
        GA_TRY(graph_for(pool, order, &graph));
    ga_acquire(&lane->lock);
    /* Fences still in flight were the old stream's, and nothing waits for them. */
    for (int each = 0; each < ga_device_count; each++)
        lane->timelines[each].count = 0;
    lane->device = device;
    lane->stream = stream_name(order);
    lane->graph = graph;
    lane->on_probation = !ga_stream_is_legacy(order->handle) || pool->kind != GPUALLOC_DEVICE;
    lane->age = 0;
    lane->courtesy = GA_COURTESY;
    GA_POKE(lane->key, order->key);
    ga_release(&lane->lock);
    *bound = lane;
    return GPUALLOC_OK;
}

gpualloc_status ga_pool_lock_for(gpualloc_pool *pool, const ga_order *order, ga_lane **lane) {
    pthread_mutex_lock(&pool->lock);
    *lane = order ? *ga_route(pool->routes, order->key) : pool->idle;
    if (!order || (*lane && (*lane)->pool == pool && GA_PEEK((*lane)->key) == order->key))
        return GPUALLOC_OK;
    pthread_mutex_unlock(&pool->lock);

    int device;
    GA_TRY(ga_devices_refresh());
    GA_TRY(ga_device_of_stream(order->handle, &device));
    GA_TRY(ga_device_ready(pool->device));
    unsigned mode = ga_relax();
    pthread_mutex_lock(&pool->lock);
    gpualloc_status status = (*lane = find(pool, order)) ? GPUALLOC_OK : bind(pool, order, device, lane);
    ga_unrelax(mode);
    if (status)
        pthread_mutex_unlock(&pool->lock);
    else if (device == pool->device && !ga_key_is_capture(order->key))
        *ga_route(pool->routes, order->key) = *lane;
    return status;
}

gpualloc_status ga_capture_lane(gpualloc_pool *pool, const ga_order *order, ga_lane **lane) {
    GA_TRY(ga_pool_lock_for(pool, order, lane));
    pthread_mutex_unlock(&pool->lock);
    return GPUALLOC_OK;
}
