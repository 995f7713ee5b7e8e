/* XXH3-64. Host memory goes to libxxhash. Device memory is reduced where it is, and only what is left of it
 * comes back: eight lanes for each range, or for each KiB of a range so large that the CPU should do its
 * serial step. */
#include "data/relay.h"

#define XXH_STATIC_LINKING_ONLY
#include XXHASH_HEADER

enum { TASKS_AT_ONCE = 8192, BLOCKS_AT_ONCE = 32768, LAST_STRIPE_SECRET = 121, MERGE_SECRET = 11 };

/* A task runs on one multiprocessor. A range gets the whole device when it would finish long after
 * the rest. */
#define SMALLEST_LARGE (256 * GA_KIB)
enum { TASKS_WORTH_A_LARGE = 8 };

#define LARGEST_FETCHED (32 * GA_KIB)

typedef struct hashing {
    const ga_span *spans;
    uint64_t *hashes, seed;
    ga_xxh3_key key;
    int device;
    size_t large;          /* the size from which a range is */
    size_t sent, received; /* indices into `spans` */
    ga_xxh3_lanes lanes;   /* of the large range in hand, which is spans[sent] */
} hashing;

static ga_xxh3_key key_for(uint64_t seed) {
    ga_xxh3_key key = {.start = {0xc2b2ae3d, GA_XXH3_PRIME64, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9,
                                 0x85ebca77c2b2ae63, 0x85ebca77, 0x27d4eb2f165667c5, GA_XXH3_PRIME32}};
    static_assert(sizeof key.secret == XXH3_SECRET_DEFAULT_SIZE, "the secret is libxxhash's");
    XXH3_generateSecret_fromSeed(key.secret, seed);
    memcpy(key.last_stripe, (char *)key.secret + LAST_STRIPE_SECRET, sizeof key.last_stripe);
    return key;
}

static uint64_t merge(const ga_xxh3_lanes *lanes, size_t size, const ga_xxh3_key *key) {
    uint64_t secret[GA_XXH3_LANES], hash = size * GA_XXH3_PRIME64;
    memcpy(secret, (const char *)key->secret + MERGE_SECRET, sizeof secret);
    for (size_t i = 0; i < GA_XXH3_LANES; i += 2) {
        __uint128_t product =
            (__uint128_t)(lanes->lane[i] ^ secret[i]) * (lanes->lane[i + 1] ^ secret[i + 1]);
        hash += (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    hash = (hash ^ (hash >> 37)) * 0x165667919e3779f9U;
    return hash ^ (hash >> 32);
}

/* ---- One large range ---- */

static gpualloc_status send_window(ga_relay *relay, size_t first, size_t count, char *slot) {
    const hashing *job = relay->job;
    const ga_span *span = &job->spans[job->sent];
    ga_xxh3_window window = {(uint8_t *)span->start, span->size, first, count, (ga_xxh3_lanes *)slot};
    return ga_checked(ga_driver.hash_window(&window, &job->key, relay->queue->stream), "hash");
}

static void receive_window(ga_relay *relay, size_t first, size_t count, const char *slot) {
    hashing *job = relay->job;
    const ga_xxh3_lanes *sums = (const ga_xxh3_lanes *)slot;
    size_t scrambled = ga_min(count, relay->total - 1 - first);
    ga_xxh3_lanes values = job->lanes;
    for (size_t block = 0; block < scrambled; block++) {
        __builtin_prefetch(&sums[block] + 32);
#pragma GCC unroll 8
        for (size_t lane = 0; lane < GA_XXH3_LANES; lane++)
            values.lane[lane] = ga_xxh3_step(values.lane[lane], sums[block].lane[lane], &job->key, lane);
    }
    for (size_t lane = 0; lane < GA_XXH3_LANES; lane++)
        job->lanes.lane[lane] = values.lane[lane] + (scrambled < count ? sums[scrambled].lane[lane] : 0);
}

static gpualloc_status hash_large(hashing *job, const ga_queue *queue, size_t index) {
    size_t size = job->spans[index].size;
    job->sent = index;
    memcpy(&job->lanes, job->key.start, sizeof job->lanes);
    GA_TRY(ga_relay_run(&(ga_relay){queue, ga_xxh3_blocks(size), BLOCKS_AT_ONCE, sizeof(ga_xxh3_lanes),
                                    send_window, receive_window, job}));
    job->hashes[index] = merge(&job->lanes, size, &job->key);
    return GPUALLOC_OK;
}

/* ---- One range so small that fetching it is quicker than a launch ---- */

static gpualloc_status send_whole(ga_relay *relay, size_t first, size_t size, char *slot) {
    const hashing *job = relay->job;
    return ga_queue_copy(relay->queue, slot, job->spans->start + first, size);
}

static void receive_whole(ga_relay *relay, size_t first, size_t size, const char *slot) {
    (void)first;
    const hashing *job = relay->job;
    *job->hashes = XXH3_64bits_withSeed(slot, size, job->seed);
}

/* ---- All the others ---- */

static size_t next_task(const hashing *job, size_t *index) {
    while (job->spans[*index].device != job->device || job->spans[*index].size >= job->large)
        ++*index;
    return (*index)++;
}

static gpualloc_status send_tasks(ga_relay *relay, size_t first, size_t count, char *slot) {
    (void)first;
    hashing *job = relay->job;
    ga_xxh3_task *tasks = (ga_xxh3_task *)slot;
    for (size_t i = 0; i < count; i++) {
        const ga_span *span = &job->spans[next_task(job, &job->sent)];
        tasks[i].start = (uint8_t *)span->start;
        tasks[i].size = span->size;
    }
    return ga_checked(ga_driver.hash_tasks(tasks, count, &job->key, relay->queue->stream), "hash");
}

static void receive_tasks(ga_relay *relay, size_t first, size_t count, const char *slot) {
    (void)first;
    hashing *job = relay->job;
    for (const ga_xxh3_task *task = (const ga_xxh3_task *)slot; count--; task++)
        job->hashes[next_task(job, &job->received)] =
            task->size <= GA_XXH3_LONGEST_SHORT ? XXH3_64bits_withSeed(task->bytes, task->size, job->seed)
                                                : merge(&task->lanes, task->size, &job->key);
}

static gpualloc_status hash_on_device(hashing *job, const ga_queue *queue, size_t count) {
    size_t bytes = 0, tasks = 0, first_size = job->spans->size;
    if (count == 1 && first_size <= LARGEST_FETCHED)
        return ga_relay_run(&(ga_relay){queue, first_size, first_size, 1, send_whole, receive_whole, job});
    for (size_t i = 0; i < count; i++)
        bytes += job->spans[i].device == job->device ? job->spans[i].size : 0;
    job->large = ga_max(bytes / TASKS_WORTH_A_LARGE, SMALLEST_LARGE);
    for (size_t i = 0; i < count; i++) {
        if (job->spans[i].device == job->device && job->spans[i].size >= job->large)
            GA_TRY(hash_large(job, queue, i));
        else
            tasks += job->spans[i].device == job->device;
    }
    job->sent = job->received = 0;
    ga_relay relay = {queue, tasks, TASKS_AT_ONCE, sizeof(ga_xxh3_task), send_tasks, receive_tasks, job};
    return tasks ? ga_relay_run(&relay) : GPUALLOC_OK;
}

gpualloc_status ga_hash(const ga_span *spans, size_t count, uint64_t seed, uint64_t *hashes) {
    ga_device_set devices = 0;
    bool caught_up = false;
    for (size_t i = 0; i < count; i++) {
        if (spans[i].kind == GPUALLOC_DEVICE) {
            devices |= (ga_device_set)1 << spans[i].device;
            continue;
        }
        if (spans[i].kind == GPUALLOC_PINNED && !caught_up)
            GA_TRY(ga_catch_up(NULL, GPUALLOC_CURRENT_DEVICE));
        caught_up |= spans[i].kind == GPUALLOC_PINNED;
        hashes[i] = XXH3_64bits_withSeed(spans[i].start, spans[i].size, seed);
    }
    for (; devices; devices &= devices - 1) {
        hashing job = {spans, hashes, seed, key_for(seed), .device = __builtin_ctz(devices)};
        ga_queue queue;
        GA_TRY(ga_queue_open(&queue, NULL, job.device));
        GA_TRY(ga_queue_close(&queue, hash_on_device(&job, &queue, count)));
    }
    return GPUALLOC_OK;
}
