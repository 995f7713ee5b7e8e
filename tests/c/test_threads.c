/* Threads that pass blocks to each other, across streams, in a pool small enough to keep them
 * under pressure. */
#include "suite.h"

#include "base/noise.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { THREADS = 6, MAILBOXES = 24, ROUNDS = 2500, EDGE = 256 };

typedef struct parcel {
    uint8_t *start, byte;
    size_t size;
} parcel;

static _Atomic(parcel *) mailboxes[MAILBOXES];
static gpualloc_pool *pools[3];
static atomic_int failures, refusals;

static bool note(gpualloc_status status) {
    if (status && failures++ == 0)
        fprintf(stderr, "%s\n", gpualloc_last_error());
    return !status;
}

static parcel *produce(uint64_t *dice, gpualloc_stream stream) {
    size_t size = (size_t)(2 * EDGE) << random_below(dice, 13);
    parcel made = {.size = size + random_below(dice, size), .byte = (uint8_t)random_below(dice, 256)};
    gpualloc_request request = {made.size, .pool = pools[random_below(dice, GA_COUNT(pools))]};
    void *ptr;
    gpualloc_status status =
        random_below(dice, 8) ? gpualloc_alloc_async(&ptr, &request, stream) : gpualloc_alloc(&ptr, &request);
    refusals += status == GPUALLOC_OUT_OF_MEMORY;
    if (status == GPUALLOC_OUT_OF_MEMORY || !note(status))
        return NULL;
    made.start = ptr;
    note(gpualloc_fill_async(made.start, made.byte, EDGE, stream));
    note(gpualloc_fill_async(made.start + made.size - EDGE, made.byte, EDGE, stream));
    return memcpy(malloc(sizeof made), &made, sizeof made);
}

static void consume(parcel *taken, uint64_t *dice, gpualloc_stream stream) {
    if (!taken)
        return;
    rig_expect(stream, taken->start, taken->byte, EDGE);
    rig_expect(stream, taken->start + taken->size - EDGE, taken->byte, EDGE);
    rig_write(stream, taken->start, (uint8_t)~taken->byte, EDGE);
    note(random_below(dice, 8) ? gpualloc_free_async(taken->start, stream) : gpualloc_free(taken->start));
    free(taken);
}

static void interfere(uint64_t *dice, gpualloc_stream *stream) {
    gpualloc_pool *pool = pools[1 + random_below(dice, 2)];
    switch (random_below(dice, 200)) {
    case 0:
        note(gpualloc_pool_trim(pool, 0));
        break;
    case 1:
        note(gpualloc_pool_check(pool));
        break;
    case 2:
        note(gpualloc_stream_destroy(*stream));
        note(gpualloc_stream_create(stream, 0));
        break;
    case 3:
        note(gpualloc_pool_create(&pool, &(gpualloc_pool_options){0}));
        note(gpualloc_pool_abandon(pool));
        break;
    case 4:
        note(gpualloc_pool_stats(pool, &(gpualloc_stats){0}));
        break;
    default:
        break;
    }
}

static void *work(void *number) {
    uint64_t dice = ga_mix((uintptr_t)number + 1);
    gpualloc_stream stream;
    rig_set_device(0);
    note(gpualloc_stream_create(&stream, 0));
    for (int round = 0; round < ROUNDS && !failures; round++) {
        parcel *made = produce(&dice, stream);
        if (random_below(&dice, 2)) {
            note(gpualloc_stream_synchronize(stream));
            made = atomic_exchange(&mailboxes[random_below(&dice, MAILBOXES)], made);
        }
        consume(made, &dice, stream);
        interfere(&dice, &stream);
    }
    note(gpualloc_stream_destroy(stream));
    return NULL;
}

static void run_threads(void *(*body)(void *)) {
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, body, (void *)i), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(failures, 0);
}

TEST(blocks_pass_between_threads_and_streams) {
    pools[1] = new_pool(GPUALLOC_DEVICE, 24 * GA_MIB);
    pools[2] = new_pool(GPUALLOC_PINNED, 64 * GA_MIB);
    run_threads(work);
    assert_in_range(refusals, 0, THREADS * ROUNDS / 10);
    for (uint64_t i = 0, dice = 0; i < MAILBOXES; i++)
        consume(atomic_exchange(&mailboxes[i], NULL), &dice, NULL);
}

static void *round_trip(void *number) {
    const size_t size = 5 * GA_MIB + (uintptr_t)number;
    char *sent = malloc(size), *returned = malloc(size);
    for (uint64_t round = 0; round < 4; round++) {
        void *ptr;
        gpualloc_noise(sent, size, (uintptr_t)number, round);
        if (note(gpualloc_alloc(&ptr, &(gpualloc_request){size, .source = sent})) &&
            note(gpualloc_copy(returned, ptr, size)))
            failures += memcmp(sent, returned, size) != 0;
        note(gpualloc_free(ptr));
    }
    free(sent);
    free(returned);
    return NULL;
}

TEST(threads_share_the_helpers) {
    run_threads(round_trip);
}

static _Atomic(void *) contested;
static atomic_int winners;

static void *race_to_free(void *unused) {
    winners += gpualloc_free_idle(contested) == GPUALLOC_OK;
    return unused;
}

TEST(one_of_many_racing_frees_wins) {
    for (int round = 0; round < 200; round++) {
        contested = alloc_on(NULL, 1000, NULL);
        winners = 0;
        run_threads(race_to_free);
        assert_int_equal(winners, 1);
    }
}
