/* A pool: memory of one kind, the lanes that its free parts are in, and a limit.
 *
 * Locks are taken in this order: device opening, the list of pools, a pool, a lane, the idle lane, the block
 * store. Only the holder of a pool's lock may hold two of its lanes' locks. Memory moves between lanes only
 * under the pool's lock, so an allocation that holds it has seen all there is. No lock is held across a wait
 * or a callback. */
#pragma once

#include "pool/lane.h"

#include <pthread.h>

enum { GA_ROUTES = 1024, GA_KINDS = 3 };

/* From a stream's key to its lane, with no lock. It is only a cache: check the key under the lane's lock.
 * A lane is entered only where stream and pool share a device, so a hit also proves that it was not reset. */
typedef struct ga_routes {
    _Atomic(ga_lane *) lanes[GA_ROUTES];
} ga_routes;

/* The default device pools share these, since a warm call does not ask for its stream's device. */
extern ga_routes ga_default_routes;

typedef struct ga_region ga_region;

struct gpualloc_pool {
    gpualloc_kind kind;
    int device;
    size_t limit;
    size_t page_size; /* or 0, for a pool of slabs */
    bool declares;    /* its slabs, to the sanitizer */
    bool standing;    /* the library's own: never destroyed */
    ga_lane *idle, *plain;
    ga_routes *routes;

    _Atomic(ga_lane *) lanes; /* all but the idle one */
    _Atomic ga_device_set peers;
    _Atomic size_t stranded; /* unfenced in stream lanes, as of the last harvest */
    atomic_bool sweep_due;   /* it grew while much was stranded */
    atomic_bool ending;      /* it has been abandoned, */
    atomic_bool abandoned;   /* and no thread is trying to destroy it just now */
    _Atomic uint64_t wipes;

    alignas(64) pthread_mutex_t lock; /* guards from here to the routes */
    size_t held, peak_held;
    ga_region *regions;
    ga_region *doomed; /* slabs that are out of use and not yet given back */
    size_t burying;    /* the size of the one that a thread is giving back, with the lock dropped */
    pthread_cond_t buried;
    bool pads_slabs; /* the driver has been seen to misalign one */
    size_t lane_count;
    ga_lane *reuse_cursor;
    gpualloc_oom_callback on_oom;
    void *on_oom_user;
    ga_heap vacant; /* reserved addresses with no page behind them */
    ga_routes own_routes;

    gpualloc_pool *next; /* the list's lock guards these two */
    size_t visitors;
};

#define GA_EACH_LANE(lane, pool) for (ga_lane *lane = (pool)->lanes; lane; (lane) = (lane)->next)

/* ---- pool.c ---- */

gpualloc_status ga_pool_create(gpualloc_pool **pool, const gpualloc_pool_options *options);
ga_lane *ga_pool_add_lane(gpualloc_pool *pool);
void ga_pool_stats(gpualloc_pool *pool, gpualloc_stats *stats, size_t *live_capacity);
void ga_pool_on_oom(gpualloc_pool *pool, gpualloc_oom_callback callback, void *user);
gpualloc_status ga_pool_share(gpualloc_pool *pool, int peer);

/* Take and release every lock of the pool. */
void ga_pool_freeze(gpualloc_pool *pool);
void ga_pool_thaw(gpualloc_pool *pool);

/* How far a call may go to get memory back. */
typedef enum ga_effort {
    GA_POLL,  /* neither waits nor disturbs a capture */
    GA_FENCE, /* may record device-wide fences and give slabs back */
    GA_WAIT,  /* and may wait for fences */
} ga_effort;

/* Fails with GPUALLOC_BUSY where that effort is not enough. */
gpualloc_status ga_pool_destroy(gpualloc_pool *pool, ga_effort effort);

/* Forgets every block, live or not, with no regard for queued work. Needs the pool's lock. */
void ga_pool_wipe(gpualloc_pool *pool);

/* ---- registry.c: all the pools of the process ---- */

typedef enum ga_role { GA_DEFAULT, GA_SCRATCH, GA_ROLES } ga_role;

/* Gives the options of a default device pool. The settings provide it. */
extern void (*ga_default_options)(gpualloc_pool_options *options);

gpualloc_status ga_standing_pool(gpualloc_pool **pool, ga_role role, gpualloc_kind kind, int device);
void ga_pools_add(gpualloc_pool *pool);
void ga_pools_remove(gpualloc_pool *pool);

/* The pool after `pool`, or the first after null. It cannot be destroyed until the next call moves
 * past it. */
gpualloc_pool *ga_pools_next(gpualloc_pool *pool);

/* Has the pool destroyed as soon as it has no live block and that takes no waiting. */
void ga_pool_abandon(gpualloc_pool *pool);
void ga_pools_reap(ga_effort effort);

void ga_pools_after_reset(int device);
gpualloc_status ga_pools_after_open(int device);

/* Destroys every pool, and fails if one has live blocks. Nothing else may be running. */
gpualloc_status ga_pools_shutdown(void);

/* ---- bind.c ---- */

GA_INLINE _Atomic(ga_lane *) *ga_route(ga_routes *routes, ga_id key) {
    return &routes->lanes[key / GA_KEY_SORTS * 2 % GA_ROUTES + (key % GA_KEY_SORTS == GA_KEY_LEGACY)];
}

/* The stream's lane, locked, or null. With no pool, it is in whichever default device pool has one. */
GA_INLINE ga_lane *ga_routed_lane(gpualloc_pool *pool, ga_id key) {
    ga_lane *lane =
        atomic_load_explicit(ga_route(pool ? pool->routes : &ga_default_routes, key), memory_order_acquire);
    if (GA_UNLIKELY(!lane || (pool && lane->pool != pool)))
        return NULL;
    ga_acquire(&lane->lock);
    if (GA_LIKELY(GA_PEEK(lane->key) == key))
        return lane;
    ga_release(&lane->lock);
    return NULL;
}

/* Locks the pool, and finds or makes the order's lane, which stays its own until the pool is unlocked. With
 * no order that is the idle lane. On failure nothing is locked. */
gpualloc_status ga_pool_lock_for(gpualloc_pool *pool, const ga_order *order, ga_lane **lane);

/* A captured order's lane needs no lock to stay its own, since the graph cannot go while it is being
 * captured. */
gpualloc_status ga_capture_lane(gpualloc_pool *pool, const ga_order *order, ga_lane **lane);

/* ---- reclaim.c: getting freed memory back to the idle lane, and from there to the system ---- */

/* Collects what has passed its fence. Unless `thorough`, a lane that has recorded no fence since the last
 * harvest is left in peace. Both need the pool's lock and relaxed capture mode. */
gpualloc_status ga_harvest_lane(ga_lane *lane, bool thorough);
gpualloc_status ga_harvest(gpualloc_pool *pool, const ga_lane *except, bool thorough);

/* Puts all that no fence covers under one that spans every device. It breaks any capture in progress. */
gpualloc_status ga_sweep(gpualloc_pool *pool);

gpualloc_status ga_wait_for_lanes(gpualloc_pool *pool);
gpualloc_status ga_pool_trim(gpualloc_pool *pool, size_t keep, ga_effort effort);

/* ---- supply.c and borrow.c: an allocation that missed its lane ---- */

gpualloc_status ga_supply(gpualloc_pool *pool, const ga_order *order, const ga_want *want, void **ptr);
gpualloc_status ga_pool_reserve(gpualloc_pool *pool, size_t bytes);

/* Serves the request from the lane and the idle lane together, after adding `fresh`, if any, to the latter.
 * It leaves `*ptr` alone if nothing fits. The block is tied to `graph`, if any. Needs the pool's lock. */
gpualloc_status ga_borrow(ga_lane *lane, const ga_want *want, ga_block *fresh, size_t patience,
                          ga_graph *graph, void **ptr);

/* The ends of the run of ranges that are free in either heap, on each side of a block. */
ga_block *ga_run_first(const ga_heap *one, const ga_heap *other, ga_block *block);
ga_block *ga_run_last(const ga_heap *one, const ga_heap *other, ga_block *block);

/* The lane and the idle lane, which may be the same. */
void ga_lock_with_idle(ga_lane *lane);
void ga_unlock_with_idle(ga_lane *lane);
size_t ga_within_reach(ga_lane *lane); /* the bytes in their heaps; it takes their locks */

/* ---- check.c ---- */

gpualloc_status ga_pool_check(gpualloc_pool *pool);
