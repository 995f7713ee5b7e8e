/* Block records. The CPU cannot read device memory, so a range's header lives here instead of in front of it.
 *
 * The blocks of a region form one chain in address order, whoever owns them, and no lock guards the chain.
 * That works because a record keeps its start address for life (a split adds the right half, a merge drops
 * it), so that:
 *   - `size` and `right` are written only by the block's owner;
 *   - `left` is written only by the owner of the block to the left;
 *   - `owner` takes or loses a heap's name only under that heap's lock.
 * Whoever holds a heap's lock and finds the heap's name on a neighbour can therefore trust all of that
 * neighbour. Any other neighbour may be changing or even recycled, and nothing but its `owner` is read;
 * records are never returned to the system, so that read is always safe. */
#pragma once

#include "base/lock.h"

#include <stdalign.h>

/* Every address and size is a multiple of this. */
#define GA_GRAIN ((size_t)256)

typedef enum ga_state {
    GA_FREE, /* in a heap's lists, and may be merged */
    GA_LIVE, /* the user's; the heap named is the one whose lock guards the record */
    GA_HELD, /* neither: shelved, waiting, or on its way between heaps */
} ga_state;

typedef struct ga_block ga_block;
struct ga_block {
    alignas(64) _Atomic uintptr_t owner; /* a heap's address, plus a ga_state */
    _Atomic uintptr_t address;
    size_t size;
    _Atomic(ga_block *) left;
    ga_block *right;
    union {
        ga_block *next;  /* not live */
        const char *tag; /* live */
    };
    union {
        ga_block *previous;     /* free */
        struct ga_graph *graph; /* live or parked: a graph that uses it */
    };
    union {
        uint64_t epoch; /* not live: others may use it once its lane's fence of this number has passed */
        struct {
            uint32_t slack; /* live: `size` less the bytes asked for */
            uint8_t align_log2;
            bool shared; /* streams other than the freeing one may be using it */
            bool has_margin;
        };
        bool painted; /* a margin */
    };
};

static_assert(sizeof(ga_block) == 64, "a record is one cache line");

static inline uintptr_t ga_start(const ga_block *block) {
    return GA_PEEK(block->address);
}

static inline uintptr_t ga_end(const ga_block *block) {
    return ga_start(block) + block->size;
}

/* Unused records, linked by `next`. */
typedef struct ga_spares {
    ga_block *first;
    size_t count;
} ga_spares;

/* Adds a batch from the process's store; false when the host is out of memory. */
bool ga_spares_refill(ga_spares *spares);
void ga_spares_return(ga_spares *spares, size_t keep);

static inline void ga_spares_push(ga_spares *spares, ga_block *record) {
    GA_POKE(record->owner, GA_HELD);
    record->next = spares->first;
    spares->first = record;
    spares->count++;
}

static inline ga_block *ga_spares_pop(ga_spares *spares) {
    ga_block *record = spares->first;
    spares->first = record->next;
    spares->count--;
    return record;
}

/* Frees the store, if every record has come back. Nothing else may be running. */
void ga_blocks_shutdown(void);
