/* The path of an allocation that missed its lane, from the cheapest remedy to the last. Each step succeeds
 * with `ptr` still null to say "not here"; a failure ends the search. */
#include "pool/blocks.h"
#include "pool/region.h"

enum {
    PATIENCE = 32,    /* ranges tried, while growing is still an option */
    BRIEF_POLLS = 64, /* about as long as mapping a page takes */
    RETRIES = 16,     /* under pressure, when other threads take what this one made room for */
};

/* What may pile up behind plain frees before an allocation polls for it, and before it waits for it. */
#define BACKLOG_WORTH_POLLING (32 * GA_MIB)
#define BACKLOG_WORTH_WAITING (4 * GA_GIB)

/* What may lie idle in slabs that are too small, before a plain allocation gives them back. */
#define OUTGROWN_WORTH_FREEING GA_GIB

typedef struct search {
    gpualloc_pool *pool;
    const ga_order *order;      /* null in a plain call */
    const ga_order *lane_order; /* null where only idle memory will do */
    const ga_want *want;
    ga_graph *graph;
    size_t patience;
    ga_growth growth;
    void *ptr;
} search;

typedef gpualloc_status (*step)(search *job, ga_lane *lane);

static gpualloc_status locked(search *job, step run) {
    ga_lane *lane;
    if (job->ptr)
        return GPUALLOC_OK;
    GA_TRY(ga_pool_lock_for(job->pool, job->lane_order, &lane));
    gpualloc_status status = run(job, lane);
    pthread_mutex_unlock(&job->pool->lock);
    return status;
}

/* ---- With room to spare ---- */

static gpualloc_status borrow(search *job, ga_lane *lane) {
    return ga_borrow(lane, job->want, NULL, job->patience, job->graph, &job->ptr);
}

static gpualloc_status harvest(search *job, ga_lane *lane) {
    GA_TRY(ga_harvest(job->pool, lane, job->patience == SIZE_MAX));
    return borrow(job, lane);
}

/* Being refused memory is no failure yet. It leaves its cause as the thread's message, and its shortfall. */
static gpualloc_status grow(search *job, ga_lane *lane) {
    GA_TRY(borrow(job, lane));
    while (!job->ptr) {
        ga_block *fresh;
        job->growth = (ga_growth){.size = job->want->size, .align = job->want->align};
        gpualloc_status status = ga_regions_grow(job->pool, lane, &job->growth, &fresh);
        if (status)
            return status == GPUALLOC_OUT_OF_MEMORY ? GPUALLOC_OK : status;
        if (GA_PEEK(job->pool->stranded) >= BACKLOG_WORTH_POLLING)
            GA_POKE(job->pool->sweep_due, true);
        GA_TRY(ga_borrow(lane, job->want, fresh, job->patience, job->graph, &job->ptr));
    }
    return GPUALLOC_OK;
}

static size_t plain_backlog(gpualloc_pool *pool, size_t *unfenced) {
    ga_acquire(&pool->plain->lock);
    size_t backlog = pool->plain->waiting.bytes;
    *unfenced = ga_lane_unfenced(pool->plain);
    ga_release(&pool->plain->lock);
    return backlog;
}

static size_t behind_fences(gpualloc_pool *pool, const ga_lane *except) {
    size_t bytes = 0;
    GA_EACH_LANE (lane, pool) {
        ga_acquire(&lane->lock);
        bytes += lane == except ? 0 : lane->waiting.bytes - ga_min(lane->waiting.bytes, lane->fresh_aside);
        ga_release(&lane->lock);
    }
    return bytes;
}

/* Even on an idle stream a fence takes some microseconds to pass, and growing takes longer. */
static gpualloc_status poll_fences(search *job, ga_lane *lane) {
    size_t worthwhile = ga_max(job->want->size / 8, job->order ? GA_LARGE : BACKLOG_WORTH_POLLING);
    for (size_t polls = 0; !job->ptr && polls < BRIEF_POLLS && behind_fences(job->pool, lane) >= worthwhile;
         polls++)
        GA_TRY(harvest(job, lane));
    return GPUALLOC_OK;
}

/* Waiting here is never worse than cudaFree would have been, and it keeps a host that runs ahead of the
 * device from filling the card. */
static gpualloc_status catch_up_with_plain_frees(search *job) {
    size_t unfenced, backlog = plain_backlog(job->pool, &unfenced);
    size_t enough = ga_max(job->want->size, BACKLOG_WORTH_POLLING);
    if (backlog < enough)
        return GPUALLOC_OK;
    if (unfenced >= enough)
        GA_TRY(ga_sweep(job->pool));
    if (backlog >= BACKLOG_WORTH_WAITING)
        GA_TRY(ga_lane_wait(job->pool->plain));
    return locked(job, harvest);
}

/* The driver makes this wait for the device, as it would have for each cudaFree or cudaFreeHost. */
static gpualloc_status free_outgrown_slabs(search *job) {
    if (job->ptr || job->order || job->pool->page_size ||
        ga_within_reach(job->pool->idle) < OUTGROWN_WORTH_FREEING)
        return GPUALLOC_OK;
    return ga_pool_trim(job->pool, 0, GA_FENCE);
}

/* ---- Under pressure ---- */

static gpualloc_status shed(search *job, ga_lane *lane) {
    (void)lane;
    return ga_regions_shed(job->pool, &job->growth);
}

/* Gives idle memory back where it is of no use, to have it again where it is. */
static gpualloc_status relocate(search *job) {
    GA_TRY(locked(job, harvest));
    do {
        GA_TRY(ga_slabs_bury(job->pool));
        GA_TRY(locked(job, grow));
        GA_TRY(locked(job, shed));
    } while (!job->ptr && job->growth.shed);
    return GPUALLOC_OK;
}

static gpualloc_status follow_lane(search *job, ga_lane *lane, ga_lane *other) {
    ga_pile taken = {0};
    ga_result result = GA_SUCCESS;
    ga_acquire(&other->lock);
    bool fenced = other->waiting.bytes > other->fresh_aside;
    for (int device = 0; fenced && !result && device < ga_device_count; device++) {
        ga_event event = ga_timeline_newest(&other->timelines[device]);
        result = event ? ga_driver.stream_wait(job->order->handle, event) : GA_SUCCESS;
    }
    if (fenced && !result)
        ga_lane_pick(other, other->heap.epoch, &taken);
    ga_release(&other->lock);
    GA_TRY(ga_checked(result, "make a stream wait for an event"));
    if (!taken.top)
        return GPUALLOC_OK;
    ga_acquire(&lane->lock);
    for (ga_block *block; (block = ga_pile_pop(&taken));)
        ga_heap_give(&lane->heap, block, lane->heap.epoch);
    ga_release(&lane->lock);
    return borrow(job, lane);
}

/* Has the stream, and not the host, wait for other lanes' fences, and takes their memory over. */
static gpualloc_status follow(search *job, ga_lane *lane) {
    GA_TRY(harvest(job, lane));
    GA_EACH_LANE (other, job->pool)
        if (!job->ptr && other != lane)
            GA_TRY(follow_lane(job, lane, other));
    return GPUALLOC_OK;
}

static gpualloc_status harvest_own(search *job, ga_lane *lane) {
    (void)job;
    return ga_harvest_lane(lane, true);
}

/* A page may move only after the host has seen its fence pass, even within one stream. With `if_enough`, it
 * waits only if this lane and the idle one hold enough between them. */
static gpualloc_status settle_own_lane(search *job, bool if_enough) {
    ga_lane *lane;
    if (job->ptr || !job->lane_order || ga_is_captured(job->order))
        return GPUALLOC_OK;
    GA_TRY(ga_pool_lock_for(job->pool, job->order, &lane));
    ga_lock_with_idle(lane);
    size_t own = lane->heap.bytes, room = job->pool->limit - job->pool->held;
    bool worthwhile = own && (!if_enough || own + job->pool->idle->heap.bytes + room >= job->want->size);
    gpualloc_status status =
        worthwhile && ga_lane_unfenced(lane) ? ga_lane_fence(lane, job->order) : GPUALLOC_OK;
    ga_unlock_with_idle(lane);
    pthread_mutex_unlock(&job->pool->lock);
    if (status || !worthwhile)
        return status;
    GA_TRY(ga_lane_wait(lane));
    GA_TRY(locked(job, harvest_own));
    return relocate(job);
}

static gpualloc_status use_all_that_is_fenced(search *job) {
    if (job->lane_order && !ga_is_captured(job->order))
        GA_TRY(locked(job, follow));
    GA_TRY(settle_own_lane(job, false));
    if (job->ptr)
        return GPUALLOC_OK;
    GA_TRY(ga_wait_for_lanes(job->pool));
    return relocate(job);
}

typedef struct outlook {
    gpualloc_stats stats;
    size_t live, available; /* in blocks' capacity; on the device */
    size_t spare_elsewhere; /* held and not live in the device's other pools */
} outlook;

static bool is_sibling(const gpualloc_pool *pool, const gpualloc_pool *other) {
    return other != pool && other->kind == GPUALLOC_DEVICE && other->device == pool->device;
}

static gpualloc_status survey(gpualloc_pool *pool, outlook *view) {
    *view = (outlook){.available = pool->limit};
    if (pool->kind == GPUALLOC_DEVICE) {
        GA_TRY(ga_device_available(pool->device, &view->available));
        for (gpualloc_pool *other = NULL; (other = ga_pools_next(other));) {
            if (is_sibling(pool, other)) {
                ga_pool_stats(other, &view->stats, &view->live);
                view->spare_elsewhere +=
                    view->stats.reserved_bytes - ga_min(view->stats.reserved_bytes, view->live);
            }
        }
    }
    ga_pool_stats(pool, &view->stats, &view->live);
    return GPUALLOC_OK;
}

/* A sibling that cannot be trimmed is no reason to stop. */
static gpualloc_status take_from_siblings(search *job, ga_effort effort) {
    if (job->ptr || job->pool->kind != GPUALLOC_DEVICE || !job->growth.device_full)
        return GPUALLOC_OK;
    for (gpualloc_pool *other = NULL; (other = ga_pools_next(other));)
        if (is_sibling(job->pool, other))
            ga_pool_trim(other, 0, effort);
    return relocate(job);
}

static gpualloc_status squeeze(search *job) {
    GA_TRY(relocate(job));
    GA_TRY(take_from_siblings(job, GA_POLL));
    GA_TRY(settle_own_lane(job, true));
    GA_TRY(use_all_that_is_fenced(job));
    if (job->ptr || ga_is_captured(job->order))
        return GPUALLOC_OK;
    /* From here on it may break a capture on another stream, which is better than failing. */
    gpualloc_status status = ga_sweep(job->pool);
    if (status)
        return status == GPUALLOC_UNSUPPORTED ? GPUALLOC_OK : status;
    GA_TRY(use_all_that_is_fenced(job));
    return take_from_siblings(job, GA_WAIT);
}

static gpualloc_status report(const search *job, const outlook *view) {
    const gpualloc_pool *pool = job->pool;
    ga_explain(
        "out of %s memory on device %d: asked for %s, with %s live in %zu blocks, %s held and a limit of %s; "
        "%s is free%s (%s)",
        ga_kind_name(pool->kind), pool->device, ga_pretty(job->want->asked).text,
        ga_pretty(view->stats.live_bytes).text, view->stats.live_blocks,
        ga_pretty(view->stats.reserved_bytes).text, ga_pretty(pool->limit).text,
        ga_pretty(pool->kind == GPUALLOC_DEVICE ? view->available : pool->limit - view->stats.reserved_bytes)
            .text,
        pool->kind == GPUALLOC_DEVICE ? " on the device" : " under the limit", gpualloc_last_error());
    return GPUALLOC_OUT_OF_MEMORY;
}

/* A request that cannot fit even if all queued work were done fails at once, with no wait and no fence. */
static gpualloc_status under_pressure(search *job) {
    outlook view;
    uint64_t calls_before = UINT64_MAX;
    job->patience = SIZE_MAX;
    for (int retries = 0;; retries++) {
        GA_TRY(survey(job->pool, &view));
        size_t most =
            ga_min(job->pool->limit, view.stats.reserved_bytes + view.available + view.spare_elsewhere);
        uint64_t calls = view.stats.allocations + view.stats.frees;
        if (view.live + job->want->size > most || calls == calls_before || retries == RETRIES)
            return report(job, &view);
        calls_before = calls;
        GA_TRY(squeeze(job));
        if (job->ptr)
            return GPUALLOC_OK;
    }
}

static gpualloc_status escalate(search *job) {
    GA_TRY(ga_devices_refresh());
    GA_TRY(ga_device_ready(job->pool->device));
    GA_TRY(locked(job, harvest));
    if (!job->ptr && !job->order)
        GA_TRY(catch_up_with_plain_frees(job));
    GA_TRY(locked(job, poll_fences));
    GA_TRY(free_outgrown_slabs(job));
    if (!job->ptr)
        ga_pools_reap(GA_POLL);
    GA_TRY(locked(job, grow));
    return job->ptr ? GPUALLOC_OK : under_pressure(job);
}

static bool callback_made_room(gpualloc_pool *pool, size_t size) {
    pthread_mutex_lock(&pool->lock);
    gpualloc_oom_callback callback = pool->on_oom;
    void *user = pool->on_oom_user;
    pthread_mutex_unlock(&pool->lock);
    if (!callback)
        return false;
    ga_message report = ga_save_message();
    bool retry = callback(pool, size, user);
    ga_explain("%s", report.text);
    return retry;
}

gpualloc_status ga_supply(gpualloc_pool *pool, const ga_order *order, const ga_want *want, void **ptr) {
    search job = {.pool = pool,
                  .order = order,
                  .lane_order = pool->kind == GPUALLOC_DEVICE ? order : NULL,
                  .want = want,
                  .patience = PATIENCE};
    if (ga_is_captured(order)) {
        ga_lane *lane;
        GA_TRY(ga_capture_lane(pool, order, &lane));
        job.graph = lane->graph;
    }
    /* Where a large block goes matters, so it is placed only after a harvest has shown all the room. */
    gpualloc_status status = want->size < GA_LARGE ? locked(&job, borrow) : GPUALLOC_OK;
    for (bool again = !status && !job.ptr; again;) {
        unsigned mode = ga_relax();
        status = escalate(&job);
        ga_unrelax(mode);
        again = status == GPUALLOC_OUT_OF_MEMORY && callback_made_room(pool, want->asked);
    }
    *ptr = job.ptr;
    return status;
}

gpualloc_status ga_pool_reserve(gpualloc_pool *pool, size_t bytes) {
    GA_TRY(ga_device_ready(pool->device));
    gpualloc_status status = GPUALLOC_OK;
    unsigned mode = ga_relax();
    pthread_mutex_lock(&pool->lock);
    if (bytes > pool->held) {
        ga_block *fresh;
        ga_growth growth = {.size = ga_round_up(bytes - pool->held, GA_GRAIN), .align = GA_GRAIN};
        if (!(status = ga_regions_grow(pool, NULL, &growth, &fresh)))
            ga_restore_idle(pool, fresh);
    }
    pthread_mutex_unlock(&pool->lock);
    ga_unrelax(mode);
    return status;
}
