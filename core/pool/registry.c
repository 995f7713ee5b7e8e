/* The list of all pools, and what must be done to all of them. */
#include "pool/pool.h"
#include "pool/region.h"

#include <string.h>

/* Small, so that a scratch pool has the smallest pages. */
#define DEVICE_SCRATCH_LIMIT (4 * GA_GIB)

ga_routes ga_default_routes;
void (*ga_default_options)(gpualloc_pool_options *options);

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t visit_ended = PTHREAD_COND_INITIALIZER;
static gpualloc_pool *pools;
static _Atomic size_t abandoned_count;

static pthread_mutex_t standing_lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic(gpualloc_pool *) standing[GA_ROLES][GA_KINDS][GA_MAX_DEVICES];

void ga_pools_add(gpualloc_pool *pool) {
    pthread_mutex_lock(&list_lock);
    pool->next = pools;
    pools = pool;
    pthread_mutex_unlock(&list_lock);
}

void ga_pools_remove(gpualloc_pool *pool) {
    pthread_mutex_lock(&list_lock);
    while (pool->visitors)
        pthread_cond_wait(&visit_ended, &list_lock);
    gpualloc_pool **link = &pools;
    while (*link != pool)
        link = &(*link)->next;
    *link = pool->next;
    pthread_mutex_unlock(&list_lock);
}

gpualloc_pool *ga_pools_next(gpualloc_pool *pool) {
    pthread_mutex_lock(&list_lock);
    gpualloc_pool *next = pool ? pool->next : pools;
    if (next)
        next->visitors++;
    if (pool && --pool->visitors == 0)
        pthread_cond_broadcast(&visit_ended);
    pthread_mutex_unlock(&list_lock);
    return next;
}

static gpualloc_status create_standing(ga_role role, gpualloc_kind kind, int device) {
    gpualloc_pool *pool;
    gpualloc_pool_options options = {.kind = kind, .device = device};
    bool default_device = role == GA_DEFAULT && kind == GPUALLOC_DEVICE;
    if (default_device)
        ga_default_options(&options);
    else if (kind == GPUALLOC_DEVICE)
        options.limit = DEVICE_SCRATCH_LIMIT;
    GA_TRY(ga_pool_create(&pool, &options));
    pthread_mutex_lock(&pool->lock);
    pool->standing = true;
    if (default_device)
        pool->routes = &ga_default_routes;
    pthread_mutex_unlock(&pool->lock);
    standing[role][kind][device] = pool;
    return GPUALLOC_OK;
}

gpualloc_status ga_standing_pool(gpualloc_pool **pool, ga_role role, gpualloc_kind kind, int device) {
    if (GA_LIKELY(*pool = standing[role][kind][device]))
        return GPUALLOC_OK;
    pthread_mutex_lock(&standing_lock);
    gpualloc_status status = standing[role][kind][device] ? GPUALLOC_OK : create_standing(role, kind, device);
    pthread_mutex_unlock(&standing_lock);
    *pool = standing[role][kind][device];
    return status;
}

static void destroy_or_abandon(gpualloc_pool *pool, ga_effort effort) {
    if (ga_pool_destroy(pool, effort)) {
        abandoned_count++;
        pool->abandoned = true;
    }
}

void ga_pool_abandon(gpualloc_pool *pool) {
    ga_pool_on_oom(pool, NULL, NULL);
    destroy_or_abandon(pool, GA_POLL);
}

void ga_pools_reap(ga_effort effort) {
    for (gpualloc_pool *pool = abandoned_count ? ga_pools_next(NULL) : NULL, *next; pool; pool = next) {
        bool claimed = atomic_exchange(&pool->abandoned, false);
        next = ga_pools_next(pool);
        if (claimed) {
            abandoned_count--;
            destroy_or_abandon(pool, effort);
        }
    }
}

/* The device's work is over and its events are dead. As with cudaMalloc, its device memory is gone too. Host
 * memory stays, since the CPU may still be using it, and is pinned again when the device is next opened. */
void ga_pools_after_reset(int device) {
    for (gpualloc_pool *pool = NULL; (pool = ga_pools_next(pool));) {
        pthread_mutex_lock(&pool->lock);
        GA_EACH_LANE (lane, pool) {
            ga_acquire(&lane->lock);
            lane->timelines[device] = (ga_timeline){0};
            ga_release(&lane->lock);
        }
        if (pool->device == device && !pool->page_size)
            ga_slabs_after_reset(pool);
        if (pool->device == device && pool->kind == GPUALLOC_DEVICE) {
            ga_pool_wipe(pool);
            if (pool->page_size)
                ga_pages_tidy(pool); /* a failure leaves pages for the next trim */
        }
        pthread_mutex_unlock(&pool->lock);
    }
}

gpualloc_status ga_pools_after_open(int device) {
    gpualloc_status status = GPUALLOC_OK;
    for (gpualloc_pool *pool = NULL; (pool = ga_pools_next(pool));) {
        pthread_mutex_lock(&pool->lock);
        if (!status && pool->device == device && pool->kind == GPUALLOC_PINNED)
            status = ga_slabs_register(pool);
        pthread_mutex_unlock(&pool->lock);
    }
    return status;
}

gpualloc_status ga_pools_shutdown(void) {
    while (pools)
        GA_TRY(ga_pool_destroy(pools, GA_WAIT));
    memset(standing, 0, sizeof standing);
    memset(&ga_default_routes, 0, sizeof ga_default_routes);
    abandoned_count = 0;
    return GPUALLOC_OK;
}
