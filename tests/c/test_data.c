/* Copy, fill and hash. */
#include "suite.h"

#include <sched.h>
#include <stdio.h>
#include <xxhash.h>

static void assert_copies(size_t size, gpualloc_stream *stream) {
    EACH_KIND (from) {
        EACH_KIND (to) {
            char *source = alloc_in(default_pool(from), size), *target = alloc_in(default_pool(to), size + 2);
            OK(gpualloc_randomize(source, size + to, size));
            OK(gpualloc_fill(target, 0xee, size + 2));
            OK(stream ? gpualloc_copy_async(target + 1, source, size, *stream)
                      : gpualloc_copy(target + 1, source, size));
            OK(gpualloc_stream_synchronize(stream ? *stream : NULL));
            assert_noise(target + 1, size + to, size);
            assert_bytes(target, 0xee, 1);
            assert_bytes(target + size + 1, 0xee, 1);
            OK(gpualloc_free(source));
            OK(gpualloc_free(target));
        }
    }
}

TEST(copies_go_between_any_two_kinds) {
    gpualloc_stream stream = new_stream();
    const size_t sizes[] = {1, 4097, 2 * GA_MIB, 33 * GA_MIB + 13};
    for (size_t i = 0; i < GA_COUNT(sizes); i++) {
        assert_copies(sizes[i], NULL);
        assert_copies(sizes[i], &stream);
    }
}

TEST(a_round_trip_survives_reusing_the_staging_slots) {
    size_t size = 100 * GA_MIB + 13;
    char *host = alloc_in(default_pool(GPUALLOC_HOST), size + 1), *device = alloc_in(NULL, size);
    gpualloc_noise(host, size, 5, 0);
    OK(gpualloc_copy(device, host, size));
    OK(gpualloc_copy(host + 1, device, size));
    assert_noise(host + 1, 5, size);
    OK(gpualloc_free(host));
    OK(gpualloc_free(device));
}

TEST(copies_work_with_helpers_off) {
    restart_with("threads", "0");
    assert_copies(3 * GA_MIB + 1, NULL);
}

static int thread_count(void) {
    int count = -1;
    char line[128];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        count = strncmp(line, "Threads:", 8) ? count : (int)strtol(line + 8, NULL, 10);
    fclose(status);
    return count;
}

CHILD(one_core) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_copies(1000, NULL);
    int before = thread_count();
    assert_copies(5 * GA_MIB, NULL);
    assert_int_equal(thread_count(), before);
}

TEST(copies_work_on_one_core_and_start_no_thread) {
    assert_int_equal(run_child("one_core"), 0);
}

TEST(a_large_copy_follows_the_legacy_stream) {
    size_t size = simulated() ? 40 * GA_MIB : GA_GIB;
    void *ptr = alloc_in(NULL, size);
    rig_stall(NULL);
    rig_write(NULL, ptr, 0x5a, size);
    release_soon();
    assert_bytes(ptr, 0x5a, size);
    OK(gpualloc_free(ptr));
}

TEST(overlapping_copies_behave_as_memmove) {
    const size_t size = 20 * GA_MIB, distances[] = {0, 1, 4099, 6 * GA_MIB};
    char *expected = malloc(size);
    EACH_KIND (kind) {
        char *ptr = alloc_in(default_pool(kind), size);
        OK(gpualloc_randomize(ptr, 5, size));
        gpualloc_noise(expected, size, 5, 0);
        for (size_t i = 0; i < 2 * GA_COUNT(distances); i++) {
            size_t distance = distances[i / 2], to = i % 2 ? distance : 0, from = distance - to;
            OK(gpualloc_copy(ptr + to, ptr + from, size - distance));
            memmove(expected + to, expected + from, size - distance);
        }
        uint64_t hash;
        OK(gpualloc_hash(ptr, size, 0, &hash));
        assert_int_equal(hash, XXH3_64bits(expected, size));
        OK(gpualloc_free(ptr));
    }
    free(expected);
}

TEST(ranges_past_a_block_are_refused_untouched) {
    char outside[300] = {0};
    uint64_t hash;
    void *made;
    EACH_KIND (kind) {
        char *ptr = alloc_in(default_pool(kind), 100), *freed = alloc_in(default_pool(kind), 100);
        OK(gpualloc_free(freed));
        OK(gpualloc_fill(ptr, 3, 100));
        EXPECT(OUT_OF_BOUNDS, gpualloc_copy(ptr, outside, 101));
        EXPECT(OUT_OF_BOUNDS, gpualloc_copy(outside, ptr + 50, 51));
        EXPECT(OUT_OF_BOUNDS, gpualloc_copy_async(ptr + 101, outside, 1, NULL));
        EXPECT(OUT_OF_BOUNDS, gpualloc_fill(ptr + 1, 0, SIZE_MAX));
        EXPECT(OUT_OF_BOUNDS, gpualloc_hash(ptr, 101, 0, &hash));
        EXPECT(OUT_OF_BOUNDS, gpualloc_alloc(&made, &(gpualloc_request){101, .source = ptr}));
        EXPECT(INVALID_POINTER, gpualloc_fill(freed, 0, 1));
        assert_bytes(ptr, 3, 100);
        OK(gpualloc_free(ptr));
    }
    EXPECT(INVALID_POINTER, gpualloc_copy(NULL, outside, 1));
    EXPECT(INVALID_ARGUMENT, gpualloc_fill(outside, 0, SIZE_MAX));
    EXPECT(INVALID_ARGUMENT, gpualloc_hash(outside, 1, 0, NULL));
    EXPECT(INVALID_ARGUMENT, gpualloc_hash_many(NULL, 1, 0, &hash));
    EXPECT(INVALID_ARGUMENT, gpualloc_hash_many(&(gpualloc_range){0}, SIZE_MAX, 0, &hash));
    OK(gpualloc_hash_many(NULL, 0, 0, NULL));
    OK(gpualloc_copy(NULL, NULL, 0));
    OK(gpualloc_fill(NULL, 0, 0));
}

TEST(foreign_device_memory_works_too) {
    char *foreign = rig_foreign_alloc(5000), expected[5000];
    uint64_t hash;
    OK(gpualloc_randomize(foreign, 9, sizeof expected));
    OK(gpualloc_hash(foreign, sizeof expected, 1, &hash));
    gpualloc_noise(expected, sizeof expected, 9, 0);
    assert_int_equal(hash, XXH3_64bits_withSeed(expected, sizeof expected, 1));
    rig_foreign_free(foreign);
}

TEST(noise_is_the_same_everywhere_and_for_ever) {
    uint64_t words[2];
    gpualloc_noise(words, sizeof words, 0, 0);
    assert_true(words[0] == 0xe220a8397b1dcdaf && words[1] == 0x6e789e6aa1b965f4); /* SplitMix64 from 0 */
    char part[9];
    gpualloc_noise(part, sizeof part, 0, 3);
    assert_memory_equal(part, (char *)words + 3, sizeof part);
    gpualloc_stream stream = new_stream();
    EACH_KIND (kind) {
        char *ptr = alloc_in(default_pool(kind), 80000);
        for (size_t offset = 0; offset < 9; offset++) {
            OK(gpualloc_fill_async(ptr, 0xee, 80000, stream));
            OK(gpualloc_randomize_async(ptr + offset, offset, 70001 + offset, stream));
            OK(gpualloc_stream_synchronize(stream));
            assert_noise(ptr + offset, offset, 70001 + offset);
            assert_bytes(ptr + 70001 + 2 * offset, 0xee, 8);
        }
        OK(gpualloc_free(ptr));
    }
}

typedef struct twin {
    char *device, *host;
} twin;

static twin new_twin(size_t size) {
    twin made = {alloc_in(NULL, size), malloc(size)};
    OK(gpualloc_randomize(made.device, 11, size));
    gpualloc_noise(made.host, size, 11, 0);
    return made;
}

static void assert_hashes(twin both, const gpualloc_range *ranges, size_t count, uint64_t seed) {
    uint64_t *hashes = calloc(count, sizeof *hashes);
    OK(gpualloc_hash_many(ranges, count, seed, hashes));
    for (size_t i = 0; i < count; i++)
        assert_int_equal(hashes[i], XXH3_64bits_withSeed(both.host + ((char *)ranges[i].ptr - both.device),
                                                         ranges[i].size, seed));
    free(hashes);
}

TEST(device_hashes_match_at_every_short_length_and_offset) {
    enum { LENGTHS = 4201, OFFSETS = 17 };
    static gpualloc_range ranges[LENGTHS * OFFSETS];
    twin both = new_twin(LENGTHS + OFFSETS);
    for (size_t i = 0; i < GA_COUNT(ranges); i++)
        ranges[i] = (gpualloc_range){both.device + i % OFFSETS, i / OFFSETS};
    assert_hashes(both, ranges, GA_COUNT(ranges), 0);
    assert_hashes(both, ranges, GA_COUNT(ranges), 0xfedcba9876543210);
    OK(gpualloc_free(both.device));
    free(both.host);
}

TEST(device_hashes_match_at_random_large_lengths) {
    const size_t size = 70 * GA_MIB;
    twin both = new_twin(size);
    gpualloc_range ranges[64];
    uint64_t dice = 0;
    for (size_t i = 0; i < GA_COUNT(ranges); i++) {
        size_t scale = (size_t)4096 << random_below(&dice, 12);
        size_t length = i % 4 ? scale + random_below(&dice, scale) : scale + i / 4 % 3 - 1;
        ranges[i] = (gpualloc_range){both.device + (i % 2 ? random_below(&dice, size - length) : 0), length};
        assert_hashes(both, &ranges[i], 1, i);
    }
    ranges[0] = (gpualloc_range){both.device, 64 * GA_MIB + 1};
    assert_hashes(both, ranges, GA_COUNT(ranges), UINT64_MAX);
    OK(gpualloc_free(both.device));
    free(both.host);
}

TEST(a_device_hash_matches_beyond_four_gibibytes) {
    static char window[GA_MIB];
    const size_t windows = 4097, size = windows * sizeof window;
    char *ptr = alloc_in(NULL, size);
    XXH3_state_t *stream = XXH3_createState();
    XXH3_64bits_reset_withSeed(stream, 5);
    for (size_t i = 0; i < windows; i++) {
        OK(gpualloc_fill_async(ptr + i * sizeof window, (uint8_t)(i % 251), sizeof window, NULL));
        XXH3_64bits_update(stream, memset(window, (int)(i % 251), sizeof window),
                           sizeof window - (i + 1 == windows));
    }
    uint64_t hash;
    OK(gpualloc_hash(ptr, size - 1, 5, &hash));
    assert_int_equal(hash, XXH3_64bits_digest(stream));
    XXH3_freeState(stream);
    OK(gpualloc_free(ptr));
}

TEST(one_call_hashes_mixed_kinds_after_queued_work) {
    gpualloc_range ranges[3];
    uint64_t hashes[3];
    char expected[1000];
    memset(expected, 8, sizeof expected);
    EACH_KIND (kind) {
        ranges[kind] = (gpualloc_range){alloc_in(default_pool(kind), sizeof expected), sizeof expected};
    }
    memset((void *)ranges[GPUALLOC_HOST].ptr, 8, sizeof expected);
    OK(gpualloc_stream_stall(NULL, 20000));
    rig_write(NULL, (void *)ranges[GPUALLOC_DEVICE].ptr, 8, sizeof expected);
    rig_write(NULL, (void *)ranges[GPUALLOC_PINNED].ptr, 8, sizeof expected);
    OK(gpualloc_hash_many(ranges, 3, 0, hashes));
    EACH_KIND (kind) {
        assert_int_equal(hashes[kind], XXH3_64bits(expected, sizeof expected));
        OK(gpualloc_free((void *)ranges[kind].ptr));
    }
}
