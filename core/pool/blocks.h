/* What the layers above do with blocks. The warm paths are inline, so an entry point makes no call but the
 * driver's and the heap's. */
#pragma once

#include "pool/pool.h"

/* Sizes and alignments must be within GA_SIZE_LIMIT. */
GA_INLINE ga_want ga_want_bytes(size_t size, size_t align, const char *tag) {
    return (ga_want){size, ga_round_up(size, GA_GRAIN), ga_max(align, GA_GRAIN), tag};
}

/* Null on a miss. With no pool, it is the default device pool of the stream's device. */
GA_INLINE void *ga_alloc_routed(gpualloc_pool *pool, ga_id key, const ga_want *want) {
    ga_lane *lane = ga_routed_lane(pool, key);
    if (GA_UNLIKELY(!lane))
        return NULL;
    void *ptr = ga_lane_alloc(lane, want);
    ga_release(&lane->lock);
    return ptr;
}

/* With no order, a plain allocation; and then, as for host memory, the pool's device must be ready. */
GA_INLINE gpualloc_status ga_alloc(gpualloc_pool *pool, const ga_order *order, const ga_want *want,
                                   void **ptr) {
    *ptr = NULL;
    if (order && pool->kind == GPUALLOC_DEVICE) {
        *ptr = ga_alloc_routed(pool, order->key, want);
    } else if (!ga_is_captured(order)) {
        ga_acquire(&pool->idle->lock);
        *ptr = ga_lane_alloc(pool->idle, want);
        ga_release(&pool->idle->lock);
    }
    return GA_LIKELY(*ptr) ? GPUALLOC_OK : ga_supply(pool, order, want, ptr);
}

typedef enum ga_free_mode { GA_FREE_FENCED, GA_FREE_DEFERRED, GA_FREE_IDLE } ga_free_mode;

gpualloc_status ga_free(void *ptr, ga_free_mode mode);
gpualloc_status ga_free_on_any_stream(void *ptr, gpualloc_stream stream);

/* Records the fence that the lane owes, and unlocks it. */
void ga_pay_fence(ga_lane *lane, gpualloc_stream stream, ga_id verified_key);

/* Most blocks are freed on the stream they came from, and then the block itself leads to the lane.
 *
 * A trusted handle is not asked for its ID. If it still names the lane's stream, all is well. If it has gone
 * to a new stream, the old one is dead: no allocation can match the lane again and no fence is recorded on
 * it, so the block waits for a sweep, which is safe. Only lanes past their probation are trusted, which
 * bounds that. */
GA_INLINE gpualloc_status ga_free_async(void *ptr, gpualloc_stream stream) {
    ga_id key = 0;
    unsigned capturing = 0;
    ga_map_prefetch((uintptr_t)ptr);
    ga_result result = ga_stream_is_implicit(stream) ? ga_order_query(stream, &key)
                                                     : ga_driver.stream_capturing(stream, &capturing);
    ga_block *block = ga_map_find((uintptr_t)ptr);
    ga_lane *lane = ga_home(block);
    if (GA_UNLIKELY(result || capturing || !lane))
        return ga_free_on_any_stream(ptr, stream);
    ga_acquire(&lane->lock);
    if (GA_UNLIKELY(!(key ? GA_PEEK(lane->key) == key : GA_PEEK(lane->trusted) == stream) ||
                    !ga_lane_hosts(lane, block) || ga_start(block) != (uintptr_t)ptr || block->graph ||
                    block->shared || lane->graph)) {
        ga_release(&lane->lock);
        return ga_free_on_any_stream(ptr, stream);
    }
    ga_lane_take_back(lane, block);
    ga_lane_put(lane, block, lane->heap.epoch);
    if (GA_UNLIKELY(ga_lane_owes_fence(lane)))
        ga_pay_fence(lane, stream, key);
    else
        ga_release(&lane->lock);
    return GPUALLOC_OK;
}

/* Has a held block, which is out of the map, wait in the plain lane. */
void ga_retire(gpualloc_pool *pool, ga_block *block, ga_free_mode mode);

/* Frees an idle block in two steps, between which it is the caller's. */
gpualloc_status ga_withdraw(const void *ptr, ga_block **block);
void ga_restore_idle(gpualloc_pool *pool, ga_block *block);

/* ---- live.c ---- */

/* Locks the lane of the live block that starts at `ptr`; or, with `inner`, that holds it. */
gpualloc_status ga_lock_block(const void *ptr, bool inner, ga_block **block, ga_lane **lane);
gpualloc_status ga_pool_of(const void *ptr, bool inner, gpualloc_pool **pool);

/* Of a live block whose lane is locked. */
gpualloc_block_info ga_info_of(const ga_block *block, gpualloc_pool *pool);

/* All the pool's live blocks, for ga_host_free. */
gpualloc_status ga_pool_list(gpualloc_pool *pool, gpualloc_block_info **blocks, size_t *count);

/* False, with no message, where no live block holds `ptr`. */
bool ga_describe(const void *ptr, gpualloc_block_info *info);

/* Fails with the reason why `ptr` does not start a live block. */
gpualloc_status ga_not_a_block(const void *ptr);

gpualloc_status ga_mark_shared(const void *ptr, const ga_order *order);

/* ---- resize.c ---- */

/* Sets `*done` if the block could keep its address. */
gpualloc_status ga_resize_in_place(void *ptr, size_t size, bool *done);

/* ---- margin.c ---- */

typedef struct ga_margin {
    size_t width;
    bool painted;
    bool shared, in_graph; /* of the live block */
} ga_margin;

/* Turns the first `width` bytes of a live block, which must be within its slack, into a margin. */
gpualloc_status ga_add_margin(void **ptr, size_t width);

/* These fail for a block that has no margin. The capacity given is all of the live block. */
gpualloc_status ga_get_margin(const void *ptr, gpualloc_block_info *info, ga_margin *margin);
gpualloc_status ga_mark_painted(const void *ptr);

/* Of the slab that holds a live block; null where no sanitizer knows of it. */
void *ga_declaration_at(gpualloc_pool *pool, const void *ptr);

/* The live block then starts where its margin did. */
gpualloc_status ga_remove_margin(const void *ptr);
