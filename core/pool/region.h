/* Where a pool's memory comes from. A region is one range of addresses, and blocks never span two.
 *
 * A paged region is a reservation whose pages are mapped as they are needed and unmapped when idle, so
 * fragmentation costs addresses and not memory. A slab is one allocation, which comes and goes whole.
 *
 * Each step towards the driver is recorded as it succeeds and counts as held until it is undone, so a failure
 * halfway through even a roll-back loses nothing: the next trim finishes the job. Unless noted, these
 * functions need the pool's lock and relaxed capture mode. */
#pragma once

#include "pool/pool.h"

typedef struct ga_page_entry {
    ga_page handle;
    bool created, mapped;
} ga_page_entry;

struct ga_region {
    ga_region *next;
    uintptr_t start; /* of the part that blocks use */
    size_t size;
    ga_block *first; /* never changes, as a merge keeps the left record */
    uintptr_t base;  /* a slab, as allocated; 0 once it is gone */
    size_t footprint;
    bool registered;
    void *declaration;
    ga_page_entry pages[];
};

/* A request for more memory, and what stood in its way. */
typedef struct ga_growth {
    size_t size, align;
    size_t shortfall;     /* giving this much back would have let it through */
    uintptr_t start, end; /* where the block would have gone: nothing there should be given back */
    bool device_full;
    size_t shed; /* what ga_regions_shed gave back */
} ga_growth;

/* Gives a held block of new memory which, with the free ranges of the lane and the idle lane beside it, has
 * room for the request. With no lane it has room by itself. */
gpualloc_status ga_regions_grow(gpualloc_pool *pool, ga_lane *lane, ga_growth *growth, ga_block **fresh);

/* Gives back idle memory, until the shortfall is covered. Slabs are only doomed: bury them afterwards. */
gpualloc_status ga_regions_shed(gpualloc_pool *pool, ga_growth *growth);

/* Drops every block. The lanes must have been wiped. */
void ga_regions_wipe(gpualloc_pool *pool);

/* Fails, and sets the shortfall, unless the limit allows `bytes` more. */
gpualloc_status ga_check_limit(const gpualloc_pool *pool, size_t bytes, ga_growth *growth);
void ga_note_device_full(const gpualloc_pool *pool, size_t bytes, ga_growth *growth);

gpualloc_status ga_pages_grow(gpualloc_pool *pool, ga_lane *lane, ga_growth *growth, ga_block **fresh);
gpualloc_status ga_pages_shed(gpualloc_pool *pool, ga_growth *growth);
gpualloc_status ga_pages_share(gpualloc_pool *pool, int peer);

/* Finishes interrupted roll-backs, and frees reservations that are wholly vacant. */
gpualloc_status ga_pages_tidy(gpualloc_pool *pool);

gpualloc_status ga_slabs_grow(gpualloc_pool *pool, ga_lane *lane, ga_growth *growth, ga_block **fresh);
void ga_slabs_shed(gpualloc_pool *pool, ga_growth *growth);
void ga_slabs_doom(gpualloc_pool *pool, ga_region *slab);
gpualloc_status ga_slabs_share(gpualloc_pool *pool, int peer);
gpualloc_status ga_slabs_register(gpualloc_pool *pool);
void ga_slabs_after_reset(gpualloc_pool *pool);

/* Gives the doomed slabs back. The driver makes that wait for the device, so it takes the pool's
 * lock itself. */
gpualloc_status ga_slabs_bury(gpualloc_pool *pool);
