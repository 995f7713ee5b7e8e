/* A lane holds the free memory that is ordered one way, and counts the live blocks that came out of it.
 *
 *   idle lane     nothing queued uses it: anyone may take it
 *   stream lane   freed on one stream: that stream may take it at once, and others after its fence
 *   capture lane  freed on one stream of a capture: that stream may take it, and others after the graph
 *   plain lane    freed with no stream: no one may take it until a device-wide fence has passed
 *
 * Time in a lane is counted in epochs. A freed block is stamped with the current one, and recording a fence
 * ends it. Unless noted, functions here need the lane's lock. */
#pragma once

#include "heap/heap.h"
#include "heap/map.h"
#include "pool/graph.h"
#include "pool/timeline.h"

/* Small blocks are kept whole, on a shelf for each size, which spares them the split, the merge and the map.
 * They would keep large ranges from merging, so a free that is large for its lane clears the shelves and
 * closes them for a while. */
#define GA_SHELF_LIMIT (64 * GA_KIB)
enum { GA_UNREST = 256 };

/* A lane that has been asked for memory may keep this much unfenced, or about as much as it has live. */
#define GA_UNFENCED_FLOOR (16 * GA_MIB)

enum { GA_COURTESY = 1024 };

/* Held blocks, linked by `next`. */
typedef struct ga_pile {
    ga_block *top;
    size_t bytes;
} ga_pile;

typedef struct ga_lane ga_lane;
struct ga_lane {
    ga_lock lock;
    /* A new stream fences every free, since it may vanish without notice and strand what it holds. */
    bool on_probation;
    /* Fences it will still record for others' sake. Their misses refill it, so a lone stream soon stops. */
    uint32_t courtesy;
    _Atomic ga_id key;                /* 0 for the idle and plain lanes, and while unused */
    _Atomic(gpualloc_stream) trusted; /* see ga_free_async */
    size_t live_bytes, live_capacity;
    uint64_t allocations, frees;
    size_t shelved_bytes;
    size_t unrest;      /* frees still to come before it shelves again */
    size_t fresh_aside; /* shelved or waiting bytes of the current epoch */
    ga_heap heap;
    ga_block *shelves[GA_SHELF_LIMIT / GA_GRAIN];

    /* Kept out of the heap, where each later free would merge with them and put their fence off again. */
    ga_pile waiting;
    ga_pile parked;                             /* as waiting, but first for a graph to go */
    uint64_t passed, sorted_epoch, graphs_gone; /* as at the last harvest */
    bool fence_everywhere;                      /* plain lane: the current epoch involves other devices */

    gpualloc_pool *pool;
    ga_lane *next; /* set once, so the list can be walked with no lock */
    int device;    /* of its stream */
    uintptr_t stream;
    uint64_t age; /* frees on probation */
    ga_graph *graph;
    ga_timeline timelines[]; /* one for each device */
};

typedef struct ga_want {
    size_t asked, size, align; /* `size` is `asked` in whole grains; `align` is a grain or more */
    const char *tag;
} ga_want;

static inline void ga_pile_push(ga_pile *pile, ga_block *block) {
    block->next = pile->top;
    pile->top = block;
    pile->bytes += block->size;
}

static inline ga_block *ga_pile_pop(ga_pile *pile) {
    ga_block *block = pile->top;
    if (block) {
        pile->top = block->next;
        pile->bytes -= block->size;
    }
    return block;
}

/* The lane of a block that is live at this instant, or null. Needs no lock. */
GA_INLINE ga_lane *ga_home(const ga_block *block) {
    uintptr_t owner = block ? atomic_load_explicit(&block->owner, memory_order_acquire) : 0;
    return owner & GA_LIVE ? (ga_lane *)(owner - GA_LIVE - offsetof(ga_lane, heap)) : NULL;
}

GA_INLINE bool ga_lane_hosts(const ga_lane *lane, const ga_block *block) {
    return GA_PEEK(block->owner) == ga_owner(&lane->heap, GA_LIVE);
}

GA_INLINE size_t ga_lane_unfenced(const ga_lane *lane) {
    return lane->heap.fresh_bytes + lane->fresh_aside;
}

/* Mere holes get twice the allowance. They are of little use to others, and giving them up would scatter the
 * lane's blocks among other lanes' for good. */
GA_INLINE bool ga_lane_owes_fence(const ga_lane *lane) {
    size_t unfenced = ga_lane_unfenced(lane), live = lane->live_capacity;
    return lane->on_probation || (lane->courtesy && unfenced > ga_max(GA_UNFENCED_FLOOR, live) &&
                                  (unfenced > 2 * live || ga_heap_largest(&lane->heap) > live / 4));
}

/* Makes a held block, which is in the map, live. */
GA_INLINE void *ga_lane_hand_out(ga_lane *lane, ga_block *block, const ga_want *want) {
    block->tag = want->tag;
    block->graph = NULL;
    block->slack = (uint32_t)(want->size - want->asked);
    block->align_log2 = (uint8_t)ga_log2(want->align);
    block->shared = block->has_margin = false;
    atomic_store_explicit(&block->owner, ga_owner(&lane->heap, GA_LIVE), memory_order_release);
    lane->live_bytes += want->asked;
    lane->live_capacity += want->size;
    lane->allocations++;
    return (void *)ga_start(block);
}

/* Makes a live block held. It stays in the map, and keeps its `graph` and `shared`. */
GA_INLINE void ga_lane_take_back(ga_lane *lane, ga_block *block) {
    GA_POKE(block->owner, GA_HELD);
    lane->live_bytes -= block->size - block->slack;
    lane->live_capacity -= block->size;
    lane->frees++;
}

/* The warm allocation: null on a miss. */
GA_INLINE void *ga_lane_alloc(ga_lane *lane, const ga_want *want) {
    ga_block *block = NULL;
    if (want->size <= GA_SHELF_LIMIT && want->align == GA_GRAIN)
        block = lane->shelves[want->size / GA_GRAIN - 1];
    if (block) {
        lane->shelves[want->size / GA_GRAIN - 1] = block->next;
        lane->shelved_bytes -= want->size;
        lane->fresh_aside -= block->epoch == lane->heap.epoch ? want->size : 0;
    } else if (ga_heap_prepare(&lane->heap) && (block = ga_heap_take(&lane->heap, want->size, want->align))) {
        ga_map_insert(block);
    } else {
        return NULL;
    }
    return ga_lane_hand_out(lane, block, want);
}

/* Move the shelves, or the waiting pile, into the heap. */
void ga_lane_unshelve(ga_lane *lane);
void ga_lane_recall(ga_lane *lane);

/* The warm free, of a held block that is in the map. In the idle lane the epoch is 0. */
GA_INLINE void ga_lane_put(ga_lane *lane, ga_block *block, uint64_t epoch) {
    size_t size = block->size;
    if (size >= ga_max(GA_LARGE, lane->live_capacity / 32)) {
        lane->unrest = GA_UNREST;
        if (lane->shelved_bytes)
            ga_lane_unshelve(lane);
    }
    lane->unrest -= lane->unrest > 0;
    if (!lane->unrest && size <= GA_SHELF_LIMIT && lane->shelved_bytes < GA_MIB + lane->live_capacity / 32) {
        block->epoch = epoch;
        block->next = lane->shelves[size / GA_GRAIN - 1];
        lane->shelves[size / GA_GRAIN - 1] = block;
        lane->shelved_bytes += size;
        lane->fresh_aside += epoch ? size : 0;
    } else {
        ga_map_erase(block);
        ga_heap_give(&lane->heap, block, epoch);
    }
}

/* Has a held block, which is out of the map, wait for the next fence; and first for its graph, if it
 * has one. */
void ga_lane_set_aside(ga_lane *lane, ga_block *block);

/* Leaves the blocks whose graph has gone waiting only for their fence. False if no graph has gone lately. */
bool ga_lane_unpark(ga_lane *lane);

/* Moves every range of an epoch before `epoch` from the shelves and the heap to the waiting pile; but none
 * smaller than `least`. */
void ga_lane_sort_out(ga_lane *lane, uint64_t epoch, size_t least);

/* Moves the waiting blocks of an epoch before `epoch` to `out`. */
void ga_lane_pick(ga_lane *lane, uint64_t epoch, ga_pile *out);

void ga_lane_end_epoch(ga_lane *lane);

/* Ends a stream lane's epoch with a fence, on a handle that the caller was passed just now: a saved one may
 * be dead. Or ends the plain lane's, on each of the devices. */
gpualloc_status ga_lane_fence(ga_lane *lane, const ga_order *order);
gpualloc_status ga_lane_fence_devices(ga_lane *lane, ga_device_set devices);

/* Holds nothing that is not live. */
bool ga_lane_is_drained(const ga_lane *lane);

/* Waits for the fences in flight. Takes the lock itself, and does not hold it while waiting. */
gpualloc_status ga_lane_wait(ga_lane *lane);
