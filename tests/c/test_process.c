/* Exit, fork, reset, a small address space, several devices, and settings. */
#include "suite.h"

#include "backend/backend.h"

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

static void need_two_devices(void) {
    int count;
    restart_with("sim_devices", "2");
    OK(gpualloc_device_count(&count));
    if (count < 2)
        skip();
}

TEST(frees_wait_on_the_right_device_and_leave_the_current_one) {
    need_two_devices();
    rig_set_device(1);
    gpualloc_pool *pool = default_pool(GPUALLOC_DEVICE);
    gpualloc_stream stream = new_stream();
    rig_set_device(0);
    gpualloc_block_info info;
    void *ptr = alloc_on(NULL, GA_MIB, stream);
    OK(gpualloc_query(ptr, &info));
    assert_true(info.device == 1 && info.pool == pool);
    OK(gpualloc_stream_stall(stream, 20000));
    OK(gpualloc_fill_async(ptr, 1, GA_MIB, stream));
    OK(gpualloc_free(ptr));
    assert_drains(pool);
    assert_int_equal(rig_current_device(), 0);
}

TEST(a_peer_reaches_pages_mapped_before_and_after_the_grant) {
    need_two_devices();
    for (int ipc = 0; ipc < 2; ipc++) {
        gpualloc_pool *pool;
        OK(gpualloc_pool_create(&pool, &(gpualloc_pool_options){.limit = 64 * GA_MIB, .ipc = ipc}));
        void *blocks[2] = {alloc_in(pool, 4 * GA_MIB)};
        OK(gpualloc_pool_share(pool, 1));
        OK(gpualloc_pool_share(pool, 1));
        blocks[1] = alloc_in(pool, 4 * GA_MIB);
        rig_set_device(1);
        for (uint8_t i = 0; i < 2; i++) {
            rig_write(NULL, blocks[i], i, 4 * GA_MIB);
            OK(gpualloc_stream_synchronize(NULL));
            assert_bytes(blocks[i], i, 4 * GA_MIB);
            OK(gpualloc_stream_stall(NULL, 20000));
            rig_write(NULL, blocks[i], 9, 4 * GA_MIB);
            OK(gpualloc_free(blocks[i]));
            OK(gpualloc_pool_trim(pool, 0));
        }
        rig_set_device(0);
    }
}

TEST(devices_describe_themselves) {
    gpualloc_device_info info;
    OK(gpualloc_device_query(GPUALLOC_CURRENT_DEVICE, &info));
    assert_true(info.index == 0 && *info.name && info.total_bytes >= rig_available());
    EXPECT(NO_DEVICE, gpualloc_device_query(32, &info));
    EXPECT(INVALID_ARGUMENT, gpualloc_device_query(0, NULL));
    EXPECT(INVALID_ARGUMENT, gpualloc_device_count(NULL));
}

TEST(code_overrides_the_environment_and_then_cannot_change) {
    stop_library();
    setenv("GPUALLOC_LIMIT", "50%", 1);
    setenv("GPUALLOC_IPC", "nonsense", 1);
    OK(gpualloc_configure("IPC", "off"));
    start_library();
    unsetenv("GPUALLOC_LIMIT");
    unsetenv("GPUALLOC_IPC");
    gpualloc_device_info info;
    OK(gpualloc_device_query(0, &info));
    assert_int_equal(stats_of(default_pool(GPUALLOC_DEVICE)).limit_bytes, info.total_bytes / 2);
    OK(gpualloc_configure("limit", "50.0 %"));
    OK(gpualloc_configure("backend", "auto"));
    EXPECT(BUSY, gpualloc_configure("limit", "1GiB"));
    EXPECT(BUSY, gpualloc_configure("backend", simulated() ? "cuda" : "sim"));
    assert_message("GPUALLOC_BACKEND");
}

TEST(a_setting_that_cannot_be_read_is_named) {
    static const char *const bad[][2] = {
        {"BACKEND", "gpu"},
        {"LIMIT", "lots"},
        {"LIMIT", "0"},
        {"LIMIT", "101%"},
        {"IPC", "2"},
        {"THREADS", "-1"},
        {"SIM_DEVICES", "0"},
        {"SIM_MEMORY", "5TiB"},
        {"SIM_SEED", "1x"},
        {"INJECT", "flip"},
        {"LIMIT", "1GiB                                                                "},
    };
    stop_library();
    for (size_t i = 0; i < GA_COUNT(bad); i++) {
        char variable[32];
        void *ptr;
        snprintf(variable, sizeof variable, "GPUALLOC_%s", bad[i][0]);
        EXPECT(INVALID_ARGUMENT, gpualloc_configure(bad[i][0], bad[i][1]));
        setenv(variable, bad[i][1], 1);
        gpualloc_status status = gpualloc_malloc(&ptr, 1);
        unsetenv(variable);
        EXPECT(INVALID_ARGUMENT, status);
        assert_message(variable);
    }
    EXPECT(INVALID_ARGUMENT, gpualloc_configure("limits", "1GiB"));
    start_library();
}

TEST(the_library_never_falls_back_unasked) {
    ga_backend probe;
    bool installed;
    const char *name;
    stop_library();
    bool works = !ga_cuda_open(&probe, &installed);
    EXPECT(OK, gpualloc_configure("backend", "cuda"));
    if (!works) {
        EXPECT(NO_DEVICE, gpualloc_backend(&name));
        assert_message("GPUALLOC_BACKEND");
    }
    OK(gpualloc_configure("backend", "auto"));
    if (works ? !simulated() : !installed) {
        OK(gpualloc_backend(&name));
        assert_string_equal(name, rig_backend);
    }
    start_library();
}

TEST(sizes_read_as_people_write_them) {
    static const struct {
        const char *text;
        size_t size;
    } good[] = {{"0", 0},
                {" 4096 ", 4096},
                {"512M", 512 * GA_MIB},
                {"1.5 gib", 3 * GA_GIB / 2},
                {"2GB", 2000000000},
                {"7b", 7},
                {"80%", 800},
                {".5K\r\n", 512},
                {"18446744073709551615", SIZE_MAX}};
    static const char *const bad[] = {
        "", "-1", "1.5", "1e9", "M", "1 MiBs", "1,5G", "18446744073709551616", "99999999P", "1..2K"};
    size_t size;
    for (size_t i = 0; i < GA_COUNT(good); i++) {
        OK(gpualloc_parse_size(good[i].text, 1000, &size));
        assert_int_equal(size, good[i].size);
    }
    for (size_t i = 0; i < GA_COUNT(bad); i++)
        EXPECT(INVALID_ARGUMENT, gpualloc_parse_size(bad[i], 1000, &size));
    EXPECT(INVALID_ARGUMENT, gpualloc_parse_size("5%", 0, &size));
    EXPECT(INVALID_ARGUMENT, gpualloc_parse_size(NULL, 0, &size));
}
