#pragma once

#include <gpualloc.hpp>

#include <csetjmp>
#include <cstdarg>
#include <vector>

extern "C" {
#include <cmocka.h>
}

#define OK(call) assert_int_equal(call, GPUALLOC_OK)

#define assert_throws(type, statement)                                                                       \
    try {                                                                                                    \
        statement;                                                                                           \
        fail_msg("%s threw nothing", #statement);                                                            \
    } catch (const type &) {                                                                                 \
    }

inline gpualloc_stats stats_of(gpualloc_kind kind) {
    gpualloc_pool *pool = nullptr;
    gpualloc_stats stats{};
    OK(gpualloc_pool_default(&pool, kind, GPUALLOC_CURRENT_DEVICE));
    OK(gpualloc_pool_stats(pool, &stats));
    return stats;
}

inline gpualloc_block_info info_of(const void *ptr) {
    gpualloc_block_info info{};
    OK(gpualloc_query(ptr, &info));
    return info;
}

template <class T> std::vector<T> fetch(const T *ptr, size_t count) {
    std::vector<T> values(count);
    OK(gpualloc_copy(values.data(), ptr, count * sizeof(T)));
    return values;
}

inline std::vector<CMUnitTest> tests;

inline int nothing_is_left(void ** /*state*/) {
    return stats_of(GPUALLOC_DEVICE).live_blocks || stats_of(GPUALLOC_PINNED).live_blocks;
}

#define TEST(name)                                                                                           \
    static void name(void **);                                                                               \
    static const bool added_##name =                                                                         \
        (tests.push_back({#name, name, nullptr, nothing_is_left, nullptr}), true);                           \
    static void name(void **)

inline int run_all() {
    const char *backend = nullptr;
    if (gpualloc_backend(&backend) == GPUALLOC_NO_DEVICE) {
        printf("skipped: %s\n", gpualloc_last_error());
        return 77;
    }
    return _cmocka_run_group_tests(backend, tests.data(), tests.size(), nullptr, nullptr) != 0;
}
