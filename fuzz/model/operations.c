/* The model's operations on blocks. */
#include "world.h"

#include "pool/pool.h"

static const char *const kind_names[] = {"device", "pinned", "host"};

static int number_of(const shadow_stream *on) {
    return on ? (int)(on - the.streams) : -1;
}

static shadow_block *choose_block(bool live) {
    size_t first = CHOOSE(BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++)
        if (!the.blocks[(first + i) % BLOCKS].start != live)
            return &the.blocks[(first + i) % BLOCKS];
    return NULL;
}

/* One that no graph writes to. */
static shadow_block *choose_own_block(void) {
    shadow_block *chosen = choose_block(true);
    return chosen && !chosen->made ? chosen : NULL;
}

static size_t choose_size(gpualloc_kind kind) {
    static const size_t spans[] = {300, SHADOWED, SHADOWED, 80 * GA_KIB, GA_MIB, 3 * GA_MIB, 12 * GA_MIB};
    size_t sort = CHOOSE(GA_COUNT(spans) + 2);
    if (sort >= GA_COUNT(spans))
        return (size_t)256 << CHOOSE(kind == GPUALLOC_DEVICE ? 17 : 8);
    return 1 + CHOOSE(kind == GPUALLOC_DEVICE ? spans[sort] : ga_min(spans[sort], GA_MIB));
}

static bool reaches(const shadow_block *used, int device) {
    for (size_t i = 0; i < POOLS; i++)
        if (the.pools[i] == used->pool && the.lent[i])
            return true;
    return used->kind != GPUALLOC_DEVICE || used->device == device;
}

static shadow_stream *choose_stream_for(const shadow_block *used) {
    shadow_stream *chosen = choose_stream(-1);
    return reaches(used, chosen->device) ? chosen : choose_stream(used->device);
}

/* Null for a plain call. */
static shadow_stream *choose_order_for(const shadow_block *used) {
    return CHOOSE(3) ? choose_stream_for(used) : NULL;
}

static void keep_busy(shadow_block *used, shadow_stream *on) {
    use_late(on, used->start, used->size, used->serial, used->kind != GPUALLOC_HOST);
}

static bool overlaps(const shadow_block *fresh, const void *start, size_t size) {
    return (uintptr_t)fresh->start < (uintptr_t)start + size &&
           (uintptr_t)start < (uintptr_t)fresh->start + fresh->size;
}

static void check_placement(const shadow_block *fresh) {
    gpualloc_block_info info;
    MUST(gpualloc_query(fresh->start + fresh->size - 1, &info));
    INSIST(info.base == fresh->start && info.size == fresh->size && info.capacity >= fresh->size &&
               info.kind == fresh->kind && info.pool == fresh->pool && info.tag == kind_names[fresh->kind],
           "the block is described wrongly");
    INSIST((uintptr_t)fresh->start % ga_max(fresh->align, 256) == 0, "%p is misaligned",
           (void *)fresh->start);
    for (const shadow_block *other = the.blocks; other < the.blocks + BLOCKS; other++)
        INSIST(other == fresh || !overlaps(fresh, other->start, other->size), "it overlaps block %zu",
               other->serial);
    for (const shadow_graph *held = the.graphs; held < the.graphs + GRAPHS; held++)
        for (size_t i = 0; held->handle && i < held->count; i++)
            INSIST(!overlaps(fresh, held->ranges[i].ptr, held->ranges[i].size),
                   "a graph still uses that memory");
}

/* Pages move, so a request may fail only where the pages that live blocks pin leave too few for it. */
static void check_refusal(const shadow_block *refused) {
    size_t page = refused->pool->page_size, pinned = 0;
    if (!page || !the.roomy || the.sabotage || the.graphs[0].count || the.graphs[1].count)
        return;
    for (const shadow_block *live = the.blocks; live < the.blocks + BLOCKS; live++)
        if (live->start && live->pool == refused->pool)
            pinned += ga_round_up((uintptr_t)live->start + live->size, page) -
                      ga_round_down((uintptr_t)live->start, page);
    INSIST(pinned + ga_round_up(refused->size, page) > refused->pool->limit, "there was room: %s",
           gpualloc_last_error());
}

static void choose_home(shadow_block *fresh, gpualloc_request *request, const shadow_stream *on) {
    size_t slot = CHOOSE(2 * POOLS);
    if (slot < POOLS && the.pools[slot]) {
        *fresh = (shadow_block){.pool = the.pools[slot],
                                .kind = the.pool_options[slot].kind,
                                .device = the.pool_options[slot].device};
        request->pool = fresh->pool;
        if (!on || reaches(fresh, on->device))
            return;
    }
    *fresh = (shadow_block){.kind = CHOOSE(4) ? GPUALLOC_DEVICE : (gpualloc_kind)CHOOSE(GA_KINDS),
                            .device = on ? on->device : (int)CHOOSE((size_t)the.devices)};
    *request = (gpualloc_request){.kind = fresh->kind};
    MUST(gpualloc_pool_default(&fresh->pool, fresh->kind, fresh->device));
    if (!on)
        ga_sim_set_device(fresh->device);
}

shadow_block *allocate_block(shadow_stream *on, bool captured) {
    shadow_block *fresh = choose_block(false);
    if (!fresh)
        return NULL;
    gpualloc_request request = {0};
    choose_home(fresh, &request, on);
    request.size = choose_size(fresh->kind);
    request.align = fresh->align = CHOOSE(6) ? 0 : (size_t)1 << CHOOSE(24);
    request.tag = kind_names[fresh->kind];
    size_t start = CHOOSE(4);
    request.zero = start == 0;
    uint8_t source[SHADOWED];
    if (start == 1 && request.size <= SHADOWED) {
        gpualloc_noise(fresh->shadow, request.size, the.serials, 0);
        request.source = memcpy(source, fresh->shadow, request.size);
    }
    fresh->serial = ++the.serials;
    SAY("block %zu: %zu bytes of %s memory on device %d, pool %p, align %zu, stream %d%s%s", fresh->serial,
        request.size, request.tag, fresh->device, (void *)request.pool, request.align, number_of(on),
        request.zero ? ", zero" : "", request.source ? ", copied" : "");
    void *ptr = source;
    gpualloc_stream handle = on ? handle_of(on) : NULL;
    gpualloc_status status =
        ATTEMPT(on ? gpualloc_alloc_async(&ptr, &request, handle) : gpualloc_alloc(&ptr, &request));
    memset(source, 0, request.source ? request.size : 0);
    fresh->size = request.size;
    if (!succeeded(status)) {
        INSIST(!ptr, "a failed allocation left a pointer");
        if (!captured)
            check_refusal(fresh);
        fresh->size = 0;
        return NULL;
    }
    fresh->start = ptr;
    fresh->known = request.zero || request.source;
    fresh->busy_on = fresh->kind == GPUALLOC_DEVICE && !captured ? on : NULL;
    check_placement(fresh);
    claim(fresh, fresh->busy_on);
    return fresh;
}

void allocate(void) {
    shadow_block *fresh = allocate_block(CHOOSE(4) ? choose_stream(-1) : NULL, false);
    if (fresh && CHOOSE(2))
        verify(fresh);
}

static bool forget_if(shadow_block *used, gpualloc_status status) {
    if (!succeeded(status))
        return false;
    used->start = NULL;
    used->size = 0;
    return true;
}

bool free_on(shadow_block *used, shadow_stream *on) {
    SAY("free block %zu on stream %d", used->serial, number_of(on));
    gpualloc_stream handle = handle_of(on);
    return forget_if(used, ATTEMPT(gpualloc_free_async(used->start, handle)));
}

void release(void) {
    shadow_block *used = choose_block(true);
    if (!used)
        return;
    size_t way = CHOOSE(8);
    used->known &= !used->made;
    if (way == 0 && !used->shared) {
        SAY("free block %zu, which is idle", used->serial);
        verify(used);
        forget_if(used, ATTEMPT(gpualloc_free_idle(used->start)));
        return;
    }
    shadow_stream *on = used->busy_on && CHOOSE(2) ? used->busy_on : choose_stream_for(used);
    if (!used->adrift || way > 3)
        hand_over(used, on);
    if (used->busy_on && reaches(used, on->device))
        keep_busy(used, on);
    if (way > 3) {
        free_on(used, on);
        return;
    }
    SAY("free block %zu%s", used->serial, way == 1 ? ", deferred" : "");
    ga_sim_set_device((int)CHOOSE((size_t)the.devices));
    forget_if(used, ATTEMPT(way == 1 ? gpualloc_free_deferred(used->start) : gpualloc_free(used->start)));
}

/* Long enough for a stream to leave probation and take the warm path. */
void churn(void) {
    shadow_stream *on = choose_stream(-1);
    size_t size = choose_size(GPUALLOC_DEVICE);
    SAY("allocate and free %zu bytes many times on stream %d", size, number_of(on));
    for (int round = 0; round < 48; round++) {
        void *ptr;
        if (!succeeded(gpualloc_malloc_async(&ptr, size, handle_of(on))))
            return;
        MUST(gpualloc_free_async(ptr, on->handle));
    }
}

/* After a failure the contents are anyone's guess, and work may be left on any stream. */
static bool record_outcome(shadow_block *used, gpualloc_status status) {
    if (!succeeded(status)) {
        used->known = false;
        used->adrift = true;
    }
    return !status;
}

void write_pattern(void) {
    shadow_block *used = choose_own_block();
    if (!used)
        return;
    shadow_stream *on = choose_order_for(used);
    bool noisy = used->size <= SHADOWED && CHOOSE(2);
    uint8_t byte = (uint8_t)CHOOSE(256);
    SAY("%s block %zu with %d on stream %d", noisy ? "randomize" : "fill", used->serial, byte, number_of(on));
    hand_over(used, on);
    gpualloc_stream handle = on ? handle_of(on) : NULL;
    gpualloc_status status =
        ATTEMPT(on && noisy ? gpualloc_randomize_async(used->start, byte, used->size, handle)
                : on        ? gpualloc_fill_async(used->start, byte, used->size, handle)
                : noisy     ? gpualloc_randomize(used->start, byte, used->size)
                            : gpualloc_fill(used->start, byte, used->size));
    used->known = record_outcome(used, status);
    if (noisy)
        gpualloc_noise(used->shadow, used->size, byte, 0);
    else
        memset(used->shadow, byte, SHADOWED);
}

void copy_between(void) {
    shadow_block *to = choose_own_block(), *from = CHOOSE(4) ? choose_own_block() : to;
    if (!to || !from || !from->known)
        return;
    bool partial = to->size <= SHADOWED;
    if (partial ? !to->known : from->size < to->size)
        return;
    size_t size = partial ? 1 + CHOOSE(ga_min(to->size, from->size)) : to->size;
    size_t at = CHOOSE(to->size - size + 1), source = CHOOSE(from->size - size + 1);
    shadow_stream *on = choose_order_for(to);
    on = on && reaches(from, on->device) ? on : NULL;
    SAY("copy %zu bytes from block %zu at %zu to block %zu at %zu on stream %d", size, from->serial, source,
        to->serial, at, number_of(on));
    hand_over(to, on);
    hand_over(from, on);
    gpualloc_stream handle = on ? handle_of(on) : NULL;
    to->known = record_outcome(
        to, ATTEMPT(on ? gpualloc_copy_async(to->start + at, from->start + source, size, handle)
                       : gpualloc_copy(to->start + at, from->start + source, size)));
    from->adrift |= to->adrift;
    memmove(to->shadow + at, from->shadow + (from->size <= SHADOWED ? source : 0), ga_min(size, SHADOWED));
}

void check_contents(void) {
    shadow_block *used = choose_own_block();
    if (used) {
        SAY("verify block %zu", used->serial);
        verify(used);
    }
}

void resize(void) {
    shadow_block *used = choose_own_block();
    if (!used)
        return;
    size_t size = choose_size(used->kind), before = used->size;
    SAY("resize block %zu to %zu", used->serial, size);
    hand_over(used, NULL);
    if (size < before)
        keep_busy(used, used->busy_on = choose_stream_for(used));
    void *ptr = used->start;
    if (!succeeded(ATTEMPT(gpualloc_resize(&ptr, size)))) {
        INSIST(ptr == used->start, "a failed resize moved the block");
        used->adrift = true; /* a copy out of it may be queued */
        return;
    }
    shadow_block gained = {.start = ptr, .size = size, .serial = ++the.serials};
    if (ptr == used->start) {
        size_t had = ga_min(size, ga_round_up(before, GA_GRAIN));
        gained.start += had;
        gained.size -= had;
    }
    if (gained.size)
        claim(&gained, NULL);
    used->start = ptr;
    used->size = ga_min(size, before);
    verify(used);
    used->known &= size <= before;
    used->size = size;
    used->serial = gained.serial;
    check_placement(used);
}

void share_with_stream(void) {
    shadow_block *used = choose_own_block();
    if (!used)
        return;
    shadow_stream *reader = choose_stream_for(used), *owner = used->busy_on;
    SAY("stream %d reads block %zu too", number_of(reader), used->serial);
    hand_over(used, reader);
    gpualloc_stream handle = handle_of(reader);
    if (!succeeded(ATTEMPT(gpualloc_record_stream(used->start + used->size / 2, handle))))
        return;
    keep_busy(used, reader);
    used->shared = true;
    used->busy_on = owner;
}

void misuse(void) {
    shadow_block *used = choose_own_block();
    if (!used)
        return;
    void *ptr = used->start;
    uint8_t outside[2] = {0};
    size_t way = CHOOSE(7), inner = 1 + CHOOSE(used->size);
    SAY("misuse %zu of block %zu", way, used->serial);
    gpualloc_status status = GPUALLOC_INVALID_POINTER, expected = GPUALLOC_INVALID_POINTER;
    if (way == 0 && inner < used->size) {
        status = gpualloc_free(used->start + inner);
    } else if (way == 1 && inner < used->size) {
        status = gpualloc_free_async(used->start + inner, handle_of(choose_stream(-1)));
    } else if (way == 2) {
        status = gpualloc_free(outside);
    } else if (way == 3) {
        status = gpualloc_copy(used->start + used->size - 1, outside, 2);
        expected = GPUALLOC_OUT_OF_BOUNDS;
    } else if (way == 4) {
        status = gpualloc_resize(&ptr, SIZE_MAX - inner);
        expected = GPUALLOC_OUT_OF_MEMORY;
    } else if (way == 5) {
        shadow_stream *on = choose_stream_for(used);
        hand_over(used, on);
        status = free_on(used, on) ? gpualloc_free_async(ptr, on->handle) : expected;
    } else if (way == 6) {
        status = gpualloc_pool_destroy(used->pool);
        expected = used->pool->standing ? GPUALLOC_INVALID_ARGUMENT : GPUALLOC_BUSY;
    }
    INSIST(status == expected, "%s: %s", gpualloc_status_name(status), gpualloc_last_error());
}
