/* Exit, fork, reset, and a small address space. */
#include "suite.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void *left_for_exit[3];
static gpualloc_pool *pool_left_for_exit;

static void free_at_exit(void) {
    if (gpualloc_free(left_for_exit[0]))
        _exit(1);
}

/* This runs after every atexit handler, as the destructor of an early static object does. */
__attribute__((destructor)) static void free_from_a_destructor(void) {
    void *ptr;
    if (left_for_exit[1] &&
        (gpualloc_free(left_for_exit[1]) || gpualloc_free_async(left_for_exit[2], NULL) ||
         gpualloc_pool_destroy(pool_left_for_exit) || gpualloc_malloc(&ptr, 1) != GPUALLOC_UNSUPPORTED))
        _exit(1);
}

CHILD(exit) {
    pool_left_for_exit = new_pool(GPUALLOC_PINNED, 0);
    for (size_t i = 0; i < GA_COUNT(left_for_exit); i++)
        left_for_exit[i] = alloc_on(i % 2 ? pool_left_for_exit : NULL, 1000, NULL);
    atexit(free_at_exit);
    exit(0);
}

TEST(frees_during_exit_succeed) {
    assert_int_equal(run_child("exit"), 0);
}

static atomic_bool stop_churning;

static void *churn(void *unused) {
    for (void *ptr; !stop_churning && !gpualloc_malloc(&ptr, 4096);)
        gpualloc_free(ptr);
    return unused;
}

TEST(a_forked_child_gets_a_clear_error_whatever_locks_were_held) {
    void *ptr = alloc_in(NULL, 1000), *other;
    OK(gpualloc_fill(ptr, 6, 1000));
    pthread_t thread;
    stop_churning = false;
    assert_int_equal(pthread_create(&thread, NULL, churn, NULL), 0);
    int failures = 0;
    for (int round = 0, status; round < 10; round++) {
        pid_t child = fork();
        if (!child)
            _exit(gpualloc_malloc(&other, 1) != GPUALLOC_UNSUPPORTED ||
                  !strstr(gpualloc_last_error(), "fork") ||
                  gpualloc_malloc_async(&other, 1, NULL) != GPUALLOC_UNSUPPORTED ||
                  gpualloc_configure("ipc", "0") != GPUALLOC_UNSUPPORTED || gpualloc_free_async(ptr, NULL) ||
                  gpualloc_free(ptr));
        failures += waitpid(child, &status, 0) != child || status;
    }
    stop_churning = true;
    pthread_join(thread, NULL);
    assert_int_equal(failures, 0);
    assert_bytes(ptr, 6, 1000);
    OK(gpualloc_free(ptr));
}

TEST(a_reset_gives_working_memory_and_never_a_stale_pointer) {
    gpualloc_pool *slabs;
    OK(gpualloc_pool_create(&slabs, &(gpualloc_pool_options){.ipc = true}));
    gpualloc_pool *pools[] = {NULL, slabs, default_pool(GPUALLOC_PINNED)};
    for (int async = 0; async < 2; async++) {
        void *lost = alloc_in(NULL, 64 * GA_MIB), *pinned = memset(alloc_in(pools[2], 1000), 3, 1000);
        for (size_t i = 0; i < GA_COUNT(pools); i++) {
            OK(gpualloc_free(alloc_in(pools[i], 1000)));
            OK(gpualloc_free_async(alloc_on(pools[i], 1000, NULL), NULL));
        }
        rig_reset();
        if (!async)
            EXPECT(INVALID_POINTER, gpualloc_free(lost));
        for (size_t i = 0; i < GA_COUNT(pools); i++) {
            void *ptr = async ? alloc_on(pools[i], 1000, NULL) : alloc_in(pools[i], 1000);
            OK(gpualloc_randomize_async(ptr, i, 1000, NULL));
            assert_noise(ptr, i, 1000);
            OK(gpualloc_free(ptr));
        }
        assert_int_equal(stats_of(default_pool(GPUALLOC_DEVICE)).live_blocks, 0);
        assert_bytes(pinned, 3, 1000);
        OK(gpualloc_free(pinned));
    }
}

CHILD(small_address_space) {
    char line[128];
    FILE *statm = fopen("/proc/self/statm", "r");
    assert_non_null(fgets(line, sizeof line, statm));
    fclose(statm);
    struct rlimit before, capped;
    getrlimit(RLIMIT_AS, &before);
    capped = (struct rlimit){strtoul(line, NULL, 10) * (size_t)getpagesize() + 4 * GA_GIB, before.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_AS, &capped), 0);
    void *ptr = alloc_in(NULL, GA_MIB), *large;
    OK(gpualloc_fill(ptr, 1, GA_MIB));
    gpualloc_status status = gpualloc_malloc(&large, 20 * GA_GIB);
    if (status)
        assert_message("address space");
    assert_true(status || !simulated());
    setrlimit(RLIMIT_AS, &before);
    OK(gpualloc_free(ptr));
    OK(gpualloc_free(large));
}

TEST(a_small_address_space_gives_a_smaller_reservation_or_names_itself) {
    assert_int_equal(run_child("small_address_space"), 0);
}
