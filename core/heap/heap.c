#include "heap/heap.h"

enum { COLUMN_BITS = 5, NO_CLASS = GA_HEAP_CLASSES };

enum { SORTED_DEPTH = 8 };

static_assert(1 << COLUMN_BITS == GA_HEAP_COLUMNS, "a row's bits fill one word");

/* A size as a tiny floating-point number: the row is its exponent and the column its mantissa. */
GA_INLINE unsigned class_of(size_t size) {
    size_t grains = size / GA_GRAIN;
    unsigned shift = ga_log2(grains | GA_HEAP_COLUMNS) - COLUMN_BITS;
    return shift * GA_HEAP_COLUMNS + (unsigned)(grains >> shift);
}

GA_INLINE unsigned lowest_class_from(const ga_heap *heap, unsigned class) {
    unsigned row = class / GA_HEAP_COLUMNS;
    uint32_t columns = heap->columns[row] & (UINT32_MAX << class % GA_HEAP_COLUMNS);
    if (!columns) {
        uint64_t rows = heap->rows & (~(uint64_t)1 << row);
        if (!rows)
            return NO_CLASS;
        row = (unsigned)__builtin_ctzll(rows);
        columns = heap->columns[row];
    }
    return row * GA_HEAP_COLUMNS + (unsigned)__builtin_ctz(columns);
}

static unsigned highest_class_below(const ga_heap *heap, unsigned class) {
    unsigned row = class / GA_HEAP_COLUMNS;
    uint32_t columns = heap->columns[row] & ~(UINT32_MAX << class % GA_HEAP_COLUMNS);
    if (!columns) {
        uint64_t rows = heap->rows & ~(UINT64_MAX << row);
        if (!rows)
            return NO_CLASS;
        row = ga_log2(rows);
        columns = heap->columns[row];
    }
    return row * GA_HEAP_COLUMNS + ga_log2(columns);
}

GA_INLINE void enlist(ga_heap *heap, ga_block *range, uint64_t epoch) {
    unsigned class = class_of(range->size);
    ga_block *previous = NULL, *next = heap->lists[class];
    for (int depth = 0;
         next && range->size >= GA_LARGE && ga_start(next) < ga_start(range) && depth < SORTED_DEPTH;
         depth++) {
        previous = next;
        next = next->next;
    }
    range->epoch = epoch;
    range->next = next;
    range->previous = previous;
    GA_POKE(range->owner, ga_owner(heap, GA_FREE));
    if (next)
        next->previous = range;
    *(previous ? &previous->next : &heap->lists[class]) = range;
    heap->columns[class / GA_HEAP_COLUMNS] |= (uint32_t)1 << class % GA_HEAP_COLUMNS;
    heap->rows |= (uint64_t)1 << class / GA_HEAP_COLUMNS;
    heap->bytes += range->size;
    heap->fresh_bytes += epoch == heap->epoch ? range->size : 0;
}

GA_INLINE void delist(ga_heap *heap, ga_block *range) {
    ga_block *next = range->next, *previous = range->previous;
    heap->bytes -= range->size;
    heap->fresh_bytes -= range->epoch == heap->epoch ? range->size : 0;
    GA_POKE(range->owner, GA_HELD);
    if (next)
        next->previous = previous;
    if (previous) {
        previous->next = next;
        return;
    }
    unsigned class = class_of(range->size), row = class / GA_HEAP_COLUMNS;
    heap->lists[class] = next;
    heap->columns[row] &= ~((uint32_t)!next << class % GA_HEAP_COLUMNS);
    heap->rows &= ~((uint64_t)!heap->columns[row] << row);
}

void ga_heap_remove(ga_heap *heap, ga_block *range) {
    assert(ga_heap_has(heap, range));
    delist(heap, range);
}

GA_INLINE void set_right(ga_block *block, ga_block *right) {
    block->right = right;
    if (right)
        GA_POKE(right->left, block);
}

GA_INLINE ga_block *split(ga_heap *heap, ga_block *block, size_t size) {
    ga_block *rest = ga_spares_pop(&heap->spares);
    GA_POKE(rest->address, ga_start(block) + size);
    rest->size = block->size - size;
    block->size = size;
    set_right(rest, block->right);
    GA_POKE(rest->left, block);
    block->right = rest;
    return rest;
}

GA_INLINE void join_right(ga_heap *heap, ga_block *block) {
    ga_block *right = block->right;
    block->size += right->size;
    set_right(block, right->right);
    ga_spares_push(&heap->spares, right);
}

ga_block *ga_heap_split(ga_heap *heap, ga_block *block, size_t size) {
    assert(size && size < block->size);
    return split(heap, block, size);
}

void ga_heap_join_right(ga_heap *heap, ga_block *block) {
    join_right(heap, block);
}

ga_block *ga_heap_new_block(ga_heap *heap, uintptr_t start, size_t size) {
    ga_block *block = ga_spares_pop(&heap->spares);
    GA_POKE(block->address, start);
    GA_POKE(block->left, NULL);
    block->size = size;
    block->right = NULL;
    return block;
}

/* Of the best fit and the next best, the lower. */
GA_INLINE ga_block *or_next_best(const ga_heap *heap, ga_block *range) {
    if (range->size < GA_LARGE || range->next)
        return range;
    unsigned class = lowest_class_from(heap, class_of(range->size) + 1);
    return class != NO_CLASS && ga_start(heap->lists[class]) < ga_start(range) ? heap->lists[class] : range;
}

static ga_block *best_fit(const ga_heap *heap, size_t size, size_t align, size_t patience) {
    unsigned all_fit = class_of(size + align - GA_GRAIN) + 1;
    unsigned class = lowest_class_from(heap, class_of(size));
    for (; class < all_fit; class = lowest_class_from(heap, patience ? class + 1 : all_fit))
        for (ga_block *range = heap->lists[class]; range && patience; range = range->next, patience--)
            if (ga_fits(ga_start(range), ga_end(range), size, align))
                return range;
    return class == NO_CLASS ? NULL : heap->lists[class];
}

ga_block *ga_heap_find(const ga_heap *heap, size_t size, size_t align, size_t patience) {
    ga_block *range = best_fit(heap, size, align, patience);
    return range && align == GA_GRAIN ? or_next_best(heap, range) : range;
}

GA_INLINE ga_block *carve(ga_heap *heap, ga_block *range, uintptr_t start, size_t size) {
    assert(ga_heap_has(heap, range) && start >= ga_start(range) && start + size <= ga_end(range));
    uint64_t epoch = range->epoch;
    delist(heap, range);
    if (start > ga_start(range)) {
        ga_block *front = range;
        range = split(heap, front, start - ga_start(front));
        enlist(heap, front, epoch);
    }
    if (range->size > size)
        enlist(heap, split(heap, range, size), epoch);
    return range;
}

ga_block *ga_heap_carve(ga_heap *heap, ga_block *range, uintptr_t start, size_t size) {
    return carve(heap, range, start, size);
}

ga_block *ga_heap_take(ga_heap *heap, size_t size, size_t align) {
    if (GA_UNLIKELY(align > GA_GRAIN)) {
        ga_block *range = ga_heap_find(heap, size, align, 4);
        return range ? ga_heap_carve(heap, range, ga_round_up(ga_start(range), align), size) : NULL;
    }
    /* Programs repeat their sizes, so the size's own class is worth a look before those where all fit. */
    unsigned class = class_of(size);
    ga_block *range = heap->lists[class];
    if (!range || range->size < size) {
        class = lowest_class_from(heap, class + 1);
        if (class == NO_CLASS)
            return NULL;
        range = heap->lists[class];
    }
    range = or_next_best(heap, range);
    return carve(heap, range, ga_start(range), size);
}

ga_block *ga_heap_give(ga_heap *heap, ga_block *block, uint64_t epoch) {
    ga_block *left = GA_PEEK(block->left), *right = block->right;
    if (ga_heap_has(heap, right)) {
        epoch = ga_max(epoch, right->epoch);
        delist(heap, right);
        join_right(heap, block);
    }
    if (ga_heap_has(heap, left)) {
        epoch = ga_max(epoch, left->epoch);
        delist(heap, left);
        join_right(heap, left);
        block = left;
    }
    enlist(heap, block, epoch);
    return block;
}

ga_block *ga_heap_next(const ga_heap *heap, const ga_block *range) {
    if (range && range->next)
        return range->next;
    unsigned class = highest_class_below(heap, range ? class_of(range->size) : GA_HEAP_CLASSES - 1);
    return class == NO_CLASS ? NULL : heap->lists[class];
}

size_t ga_heap_largest(const ga_heap *heap) {
    return heap->rows ? ga_heap_next(heap, NULL)->size : 0;
}

static const char *check_range(const ga_heap *heap, const ga_block *range, unsigned class) {
    if (!ga_heap_has(heap, range))
        return "a listed range is not marked free";
    if (!range->size || (ga_start(range) | range->size) % GA_GRAIN || class_of(range->size) != class)
        return "a range is in the wrong size class";
    if (range->next && range->next->previous != range)
        return "a free list's links disagree";
    if (ga_heap_has(heap, range->right))
        return "two free neighbours were not merged";
    return range->epoch > heap->epoch ? "a range waits for a fence from the future" : NULL;
}

const char *ga_heap_check(const ga_heap *heap) {
    size_t bytes = 0, fresh_bytes = 0;
    for (unsigned row = 0; row < GA_HEAP_ROWS; row++) {
        uint32_t columns = 0;
        for (unsigned column = 0; column < GA_HEAP_COLUMNS; column++) {
            unsigned class = row * GA_HEAP_COLUMNS + column;
            for (const ga_block *range = heap->lists[class]; range; range = range->next) {
                GA_TRY(check_range(heap, range, class));
                columns |= (uint32_t)1 << column;
                bytes += range->size;
                fresh_bytes += range->epoch == heap->epoch ? range->size : 0;
            }
        }
        if (columns != heap->columns[row] || (heap->rows >> row & 1) != (columns != 0))
            return "the bitmaps disagree with the free lists";
    }
    return bytes == heap->bytes && fresh_bytes == heap->fresh_bytes ? NULL : "a heap's byte counts are wrong";
}
