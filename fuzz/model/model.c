/* The model's main loop, and its operations on streams, pools and devices. */
#include "model.h"
#include "world.h"

#include "api/runtime.h"
#include "backend/faults.h"
#include "pool/pool.h"

static void drop_stream(shadow_stream *gone) {
    gone->exists = false;
    for (shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++) {
        if (used->busy_on == gone) {
            used->busy_on = NULL;
            used->adrift = true;
        }
    }
}

static void replace_stream(void) {
    shadow_stream *slot = &the.streams[FIRST_CREATED + CHOOSE(STREAMS - FIRST_CREATED)];
    if (slot->exists) {
        MUST(gpualloc_stream_destroy(slot->handle));
        drop_stream(slot);
    }
    *slot = (shadow_stream){
        .device = (int)CHOOSE((size_t)the.devices), .exists = true, .blocking = CHOOSE(4) == 3};
    SAY("new stream %td on device %d%s", slot - the.streams, slot->device,
        slot->blocking ? ", blocking" : "");
    if (slot->blocking) {
        ga_sim_set_device(slot->device);
        slot->handle = ga_sim_create_blocking_stream();
    } else {
        slot->exists = succeeded(ATTEMPT(gpualloc_stream_create(&slot->handle, slot->device)));
    }
}

static void synchronize(void) {
    shadow_stream *on = choose_stream(-1);
    SAY("synchronize stream %td", on - the.streams);
    gpualloc_stream handle = handle_of(on);
    succeeded(ATTEMPT(gpualloc_stream_synchronize(handle)));
}

static bool has_blocks(const gpualloc_pool *pool) {
    for (const shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++)
        if (used->start && used->pool == pool)
            return true;
    return false;
}

static void lend_pool(size_t slot) {
    gpualloc_pool *pool = the.pools[slot];
    if (pool && the.devices > 1) {
        SAY("share pool %p", (void *)pool);
        the.lent[slot] |= succeeded(ATTEMPT(gpualloc_pool_share(pool, !pool->device)));
    }
}

static void make_pool(size_t slot) {
    gpualloc_pool **pool = &the.pools[slot];
    if (*pool && has_blocks(*pool))
        return;
    SAY("end pool %p", (void *)*pool);
    if (CHOOSE(2))
        MUST(gpualloc_pool_abandon(*pool));
    else if (ATTEMPT(gpualloc_pool_destroy(*pool)))
        return;
    gpualloc_pool_options *options = &the.pool_options[slot];
    *options = (gpualloc_pool_options){.kind = CHOOSE(3) ? GPUALLOC_DEVICE : (gpualloc_kind)CHOOSE(GA_KINDS)};
    options->device = (int)CHOOSE((size_t)the.devices);
    options->limit = (2 + CHOOSE(30)) * GA_MIB;
    options->ipc = CHOOSE(4) == 3;
    the.lent[slot] = false;
    succeeded(ATTEMPT(gpualloc_pool_create(pool, options)));
    SAY("new pool %p of kind %d on device %d, limit %zu%s", (void *)*pool, options->kind, options->device,
        options->limit, options->ipc ? ", ipc" : "");
    if (CHOOSE(2))
        lend_pool(slot);
}

static void replace_pool(void) {
    make_pool(CHOOSE(POOLS));
}

static void manage_pool(void) {
    size_t slot = CHOOSE(POOLS), way = CHOOSE(4), bytes = CHOOSE(2) ? CHOOSE(16 * GA_MIB) : 0;
    gpualloc_pool *pool = the.pools[slot];
    gpualloc_kind kind = (gpualloc_kind)CHOOSE(2);
    if (!pool || CHOOSE(3) == 2)
        MUST(gpualloc_pool_default(&pool, kind, (int)CHOOSE((size_t)the.devices)));
    if (way == 1) {
        lend_pool(slot);
        return;
    }
    SAY("%s pool %p, %zu bytes", way ? "trim" : "reserve in", (void *)pool, bytes);
    succeeded(ATTEMPT(way ? gpualloc_pool_trim(pool, bytes) : gpualloc_pool_reserve(pool, bytes)));
}

static void settle(void) {
    for (size_t i = 0; i < GRAPHS; i++)
        drop_graph(&the.graphs[i]);
    for (int device = 0; device < the.devices; device++)
        ga_sim_synchronize_device(device);
}

static void reset_device(void) {
    int device = (int)CHOOSE((size_t)the.devices);
    if (CHOOSE(4))
        return;
    SAY("reset device %d", device);
    settle();
    ga_sim_reset_device(device);
    ga_sim_set_device(device);
    memset(the.lent, 0, sizeof the.lent);
    for (shadow_stream *each = the.streams + FIRST_CREATED; each < the.streams + STREAMS; each++)
        if (each->device == device)
            drop_stream(each);
    for (shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++) {
        if (used->start && used->kind == GPUALLOC_DEVICE && used->device == device) {
            INSIST(gpualloc_free(used->start) == GPUALLOC_INVALID_POINTER, "a block outlived its device");
            *used = (shadow_block){0};
        }
    }
    /* The model's own kernels may use pinned blocks next, and it is a library call that pins them again. */
    gpualloc_stream waking;
    MUST(gpualloc_stream_create(&waking, device));
    MUST(gpualloc_stream_destroy(waking));
}

/* Waiting for an allocation to land on memory that came back too early would take long, so this looks. */
static void check_idle_memory(void) {
    bool harvests = CHOOSE(4) == 3;
    for (gpualloc_pool *pool = NULL; (pool = ga_pools_next(pool));) {
        pthread_mutex_lock(&pool->lock);
        if (harvests)
            MUST(ga_harvest(pool, NULL, true));
        for (const ga_block *range = NULL; (range = ga_heap_next(&pool->idle->heap, range));)
            claim(&(shadow_block){.start = (uint8_t *)ga_start(range),
                                  .size = range->size,
                                  .serial = the.serials + 1},
                  NULL);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void check_books(void) {
    for (gpualloc_pool *pool = NULL; (pool = ga_pools_next(pool));) {
        size_t bytes = 0, blocks = 0, capacity;
        for (const shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++) {
            bytes += used->start && used->pool == pool ? used->size : 0;
            blocks += used->start && used->pool == pool;
        }
        gpualloc_stats stats;
        ga_pool_stats(pool, &stats, &capacity);
        INSIST(stats.live_bytes == bytes && stats.live_blocks == blocks, "%zu bytes are live, not %zu",
               stats.live_bytes, bytes);
        MUST(gpualloc_pool_check(pool));
    }
}

static void start(void) {
    static const char *const memories[] = {"1GiB", "24MiB", "1GiB", "64MiB"};
    const char *memory = memories[CHOOSE(GA_COUNT(memories))], *name;
    char seed[8];
    snprintf(seed, sizeof seed, "%zu", CHOOSE(256));
    the.roomy = memory == memories[0];
    the.devices = 1 + (int)CHOOSE(DEVICES);
    bool ipc = CHOOSE(8) == 7, guard = CHOOSE(8) == 7;
    SAY("%d devices of %s, schedule %s%s%s", the.devices, memory, seed, ipc ? ", ipc" : "",
        guard ? ", guarded" : "");
    MUST(gpualloc_configure("guard", guard ? "1" : "0"));
    MUST(gpualloc_configure("backend", "sim"));
    MUST(gpualloc_configure("threads", "0"));
    MUST(gpualloc_configure("ipc", ipc ? "1" : "0"));
    MUST(gpualloc_configure("sim_memory", memory));
    MUST(gpualloc_configure("sim_seed", seed));
    MUST(gpualloc_configure("sim_devices", the.devices == 1 ? "1" : "2"));
    MUST(gpualloc_backend(&name));
    ga_faults_count_calls(&ga_driver, CHOOSE(2) ? GA_NO_MEMORY : GA_UNKNOWN);
    for (int i = 0; i < 2 * the.devices; i++)
        the.streams[i] =
            (shadow_stream){.handle = i % 2 ? GA_THREAD_STREAM : NULL, .device = i / 2, .exists = true};
    for (shadow_stream *each = the.streams + FIRST_CREATED; each < the.streams + STREAMS; each++) {
        MUST(gpualloc_stream_create(&each->handle, 0));
        each->exists = true;
    }
    for (size_t slot = 0; slot < POOLS; slot++)
        make_pool(slot);
}

static void finish(void) {
    SAY("finish");
    settle();
    for (shadow_block *used = the.blocks; used < the.blocks + BLOCKS; used++) {
        if (used->start)
            verify(used);
        MUST(gpualloc_free(used->start));
    }
    forget_uses();
    MUST(ga_shutdown());
}

size_t model_run(const uint8_t *program, size_t size, bool narrate) {
    static void (*const operations[])(void) = {
        allocate,      allocate,          allocate,     allocate,       allocate,       allocate,
        release,       release,           release,      release,        release,        write_pattern,
        write_pattern, copy_between,      copy_between, check_contents, resize,         misuse,
        churn,         share_with_stream, synchronize,  replace_stream, replace_stream, replace_pool,
        manage_pool,   capture_graph,     launch_graph, destroy_graph,  reset_device,
    };
    the = (world){.source = {program, program + size, narrate}};
    start();
    size_t count = 0;
    for (; the.source.next < the.source.end; count++) {
        size_t choice = CHOOSE(GA_COUNT(operations) + 3);
        if (choice >= GA_COUNT(operations)) {
            the.sabotage = CHOOSE(3) ? DRIVER_FAILS : HOST_FAILS;
            the.sabotage_after = CHOOSE(the.sabotage == DRIVER_FAILS ? 40 : 4);
            the.sabotage_length = CHOOSE(2) ? 1 : UINT32_MAX;
            SAY("next, %zu %s calls fail after %zu", the.sabotage_length,
                the.sabotage == HOST_FAILS ? "host" : "driver", the.sabotage_after);
            choice = CHOOSE(GA_COUNT(operations));
        }
        operations[choice]();
        the.sabotage = HEALTHY;
        forget_uses();
        check_idle_memory();
        INSIST(!ga_sim_violation(), "%s", ga_sim_violation());
        if (count % 8 == 7)
            check_books();
    }
    check_books();
    finish();
    return count;
}
