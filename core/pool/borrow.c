/* Serving a request from a lane's own ranges and idle ones together. Ranges of two lanes never merge, so a
 * gap may be large enough only as a run of both. */
#include "pool/pool.h"

/* A small request borrows extra, up to this much, so that the next ones hit. */
#define LARGEST_ADVANCE (2 * GA_MIB)
#define SMALLEST_ADVANCE (64 * GA_KIB)

void ga_lock_with_idle(ga_lane *lane) {
    if (lane != lane->pool->idle)
        ga_acquire(&lane->lock);
    ga_acquire(&lane->pool->idle->lock);
}

void ga_unlock_with_idle(ga_lane *lane) {
    ga_release(&lane->pool->idle->lock);
    if (lane != lane->pool->idle)
        ga_release(&lane->lock);
}

size_t ga_within_reach(ga_lane *lane) {
    ga_lock_with_idle(lane);
    size_t bytes = lane->pool->idle->heap.bytes + (lane == lane->pool->idle ? 0 : lane->heap.bytes);
    ga_unlock_with_idle(lane);
    return bytes;
}

ga_block *ga_run_first(const ga_heap *one, const ga_heap *other, ga_block *block) {
    for (ga_block *left; left = GA_PEEK(block->left), ga_heap_has(one, left) || ga_heap_has(other, left);)
        block = left;
    return block;
}

ga_block *ga_run_last(const ga_heap *one, const ga_heap *other, ga_block *block) {
    while (ga_heap_has(one, block->right) || ga_heap_has(other, block->right))
        block = block->right;
    return block;
}

static bool run_fits(const ga_heap *own, const ga_heap *idle, ga_block *member, const ga_want *want) {
    return ga_fits(ga_start(ga_run_first(own, idle, member)), ga_end(ga_run_last(own, idle, member)),
                   want->size, want->align);
}

/* Moves the idle parts of the run, from the request's start and for `reach` bytes, into the lane. Returns the
 * lane's range that then holds the request, or null when the host is out of memory. */
static ga_block *annex(ga_heap *own, ga_heap *idle, ga_block *member, const ga_want *want, size_t reach) {
    ga_block *part = ga_run_first(own, idle, member);
    uintptr_t start = ga_round_up(ga_start(part), want->align);
    uintptr_t end = ga_min(start + reach, ga_end(ga_run_last(own, idle, member)));
    while (ga_end(part) <= start)
        part = part->right;
    for (;; part = part->right) {
        if (GA_PEEK(part->owner) == ga_owner(idle, GA_FREE)) {
            if (!ga_heap_prepare(idle))
                return NULL;
            uintptr_t from = ga_max(start, ga_start(part));
            part = ga_heap_give(own, ga_heap_carve(idle, part, from, ga_min(end, ga_end(part)) - from), 0);
        }
        if (ga_end(part) >= end)
            return part;
    }
}

/* A small request takes the best fit. A large one takes the lowest, as it is worth the search. */
static ga_block *find_run(ga_heap *own, ga_heap *idle, const ga_want *want, size_t patience) {
    ga_block *chosen = ga_heap_find(idle, want->size, want->align, patience);
    if (own->bytes + idle->bytes < want->size || (chosen ? want->size < GA_LARGE : own == idle))
        return chosen;
    for (ga_block *member = NULL; patience-- && (member = ga_heap_next(idle, member));)
        if ((!chosen || ga_start(member) < ga_start(chosen)) && run_fits(own, idle, member, want))
            chosen = member;
    return chosen;
}

/* Under pressure every page that a small block pins counts. So the lane also takes the holes among other
 * small blocks, or it would cut its own large ranges for them. It leaves what lies between a large block and
 * a vacancy, since that page can go when the large block does. */
static void adopt_holes(ga_lane *lane) {
    gpualloc_pool *pool = lane->pool;
    ga_heap *idle = &pool->idle->heap;
    size_t small = 2 * pool->page_size;
    for (ga_block *range = ga_heap_next(idle, NULL), *next; range; range = next) {
        next = ga_heap_next(idle, range);
        ga_block *left = GA_PEEK(range->left), *right = range->right;
        ga_block *other = ga_heap_has(&pool->vacant, left)    ? right
                          : ga_heap_has(&pool->vacant, right) ? left
                                                              : NULL;
        if (range->size < small && !(other && ga_lane_hosts(lane, other) && other->size > small)) {
            ga_heap_remove(idle, range);
            ga_heap_give(&lane->heap, range, 0);
        }
    }
}

/* A capture keeps what it borrows for as long as its graph lives, so it takes no more than it needs. Nor does
 * a block that would leave only a sliver: the next small block would go there, and wall its place in. */
static size_t reach_for(const ga_lane *lane, const ga_want *want) {
    size_t advance = ga_clamp(lane->live_capacity, SMALLEST_ADVANCE, LARGEST_ADVANCE);
    return lane->graph || want->size > advance / 2 ? want->size : advance;
}

static gpualloc_status find_range(ga_lane *lane, const ga_want *want, ga_block *fresh, size_t patience,
                                  ga_block **range) {
    ga_lane *idle = lane->pool->idle;
    ga_heap *own = &lane->heap, *spare = &idle->heap;
    /* Clearing a busy lane's shelves takes long, and they soon fill again. */
    if (want->size > GA_SHELF_LIMIT || own == spare || spare->bytes < LARGEST_ADVANCE || patience == SIZE_MAX)
        ga_lane_unshelve(lane);
    ga_lane_unshelve(idle);
    ga_lane_recall(lane);
    ga_block *member = fresh ? ga_heap_give(spare, fresh, 0) : NULL;
    if (!ga_heap_prepare(own))
        return GPUALLOC_OUT_OF_MEMORY;
    if ((*range = ga_heap_find(own, want->size, want->align, patience)))
        return GPUALLOC_OK;
    if (!member || !run_fits(own, spare, member, want))
        member = find_run(own, spare, want, patience);
    *range = member && own != spare ? annex(own, spare, member, want, reach_for(lane, want)) : member;
    return member && !*range ? GPUALLOC_OUT_OF_MEMORY : GPUALLOC_OK;
}

gpualloc_status ga_borrow(ga_lane *lane, const ga_want *want, ga_block *fresh, size_t patience,
                          ga_graph *graph, void **ptr) {
    ga_block *range = NULL;
    ga_lock_with_idle(lane);
    gpualloc_status status = find_range(lane, want, fresh, patience, &range);
    if (range) {
        ga_block *block =
            ga_heap_carve(&lane->heap, range, ga_round_up(ga_start(range), want->align), want->size);
        ga_map_insert(block);
        *ptr = ga_lane_hand_out(lane, block, want);
        block->graph = ga_graph_retain(graph);
        if (patience == SIZE_MAX && lane != lane->pool->idle && !lane->graph)
            adopt_holes(lane);
    }
    ga_unlock_with_idle(lane);
    return status;
}
