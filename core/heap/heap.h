/* A two-level segregated fit (TLSF) heap of free ranges, with exact splits and immediate merges. It is
 * arithmetic only: it never touches the memory it describes. The caller provides the lock. */
#pragma once

#include "heap/block.h"

enum {
    GA_HEAP_COLUMNS = 32, /* size classes between one power of two and the next */
    GA_HEAP_ROWS = 38,    /* enough for any range in a 48-bit address space */
    GA_HEAP_CLASSES = GA_HEAP_ROWS * GA_HEAP_COLUMNS,
};

/* Among ranges this large, lower addresses are used first. That packs long-lived blocks together and keeps
 * the top range, which is the one that can grow, whole. For small ranges it would not repay its
 * cache misses. */
#define GA_LARGE GA_MIB

typedef struct ga_heap {
    uint64_t epoch;     /* the number of the owner's next fence; from 1 */
    size_t bytes;       /* in free ranges */
    size_t fresh_bytes; /* in those of the current epoch, which no fence covers yet */
    ga_spares spares;
    uint64_t rows; /* a bit for each row, and in it for each class, that has a range */
    uint32_t columns[GA_HEAP_ROWS];
    ga_block *lists[GA_HEAP_CLASSES];
} ga_heap;

static inline uintptr_t ga_owner(const ga_heap *heap, ga_state state) {
    return (uintptr_t)heap + state;
}

static inline bool ga_heap_has(const ga_heap *heap, const ga_block *block) {
    return block && GA_PEEK(block->owner) == ga_owner(heap, GA_FREE);
}

static inline bool ga_fits(uintptr_t start, uintptr_t end, size_t size, size_t align) {
    return ga_round_up(start, align) + size <= end;
}

/* Makes sure of the records that one carve can need; false when the host is out of memory. */
static inline bool ga_heap_prepare(ga_heap *heap) {
    return GA_LIKELY(heap->spares.count >= 2) || ga_spares_refill(&heap->spares);
}

/* Finds a range that fits. At most `patience` ranges that turn out too small are tried before the search
 * skips to the classes where all fit, so SIZE_MAX finds a fit whenever there is one. */
ga_block *ga_heap_find(const ga_heap *heap, size_t size, size_t align, size_t patience);

/* Takes [start, start + size) out of a free range, as a held block. Needs ga_heap_prepare. */
ga_block *ga_heap_carve(ga_heap *heap, ga_block *range, uintptr_t start, size_t size);

/* Finds, in constant time, and carves. Null if nothing fits. Needs ga_heap_prepare. */
ga_block *ga_heap_take(ga_heap *heap, size_t size, size_t align);

/* Takes a whole range out, as a held block. */
void ga_heap_remove(ga_heap *heap, ga_block *range);

/* Adds a held block and returns the range it merged into, which keeps the latest epoch of its parts. */
ga_block *ga_heap_give(ga_heap *heap, ga_block *block, uint64_t epoch);

/* A held block that is a chain of its own. Needs ga_heap_prepare. */
ga_block *ga_heap_new_block(ga_heap *heap, uintptr_t start, size_t size);

/* For blocks that the caller owns. Split returns the right part, held, and needs ga_heap_prepare. */
ga_block *ga_heap_split(ga_heap *heap, ga_block *block, size_t size);
void ga_heap_join_right(ga_heap *heap, ga_block *block);

/* The range after `range`, or the first after null, from the largest class down. */
ga_block *ga_heap_next(const ga_heap *heap, const ga_block *range);

/* The size of a range in the highest class, or 0. */
size_t ga_heap_largest(const ga_heap *heap);

/* Names the first invariant that does not hold, or returns null. */
const char *ga_heap_check(const ga_heap *heap);
