/* Arithmetic, errors and sizes: what every layer needs. */
#pragma once

#include <gpualloc.h>

#include <assert.h>

#define GA_KIB ((size_t)1 << 10)
#define GA_MIB ((size_t)1 << 20)
#define GA_GIB ((size_t)1 << 30)
#define GA_CACHE_LINE ((size_t)64)
#define GA_HUGE_PAGE (2 * GA_MIB)

/* Sizes and alignments stay at or below this, so their sums and roundings cannot wrap. */
#define GA_SIZE_LIMIT ((size_t)1 << 46)

#define GA_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define GA_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define GA_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define GA_INLINE static inline __attribute__((always_inline))

/* Returns from the caller unless the call succeeds. It serves statuses and driver results alike. */
#define GA_TRY(call)                                                                                         \
    do {                                                                                                     \
        __typeof__(call) ga_failure = (call);                                                                \
        if (GA_UNLIKELY(ga_failure))                                                                         \
            return ga_failure;                                                                               \
    } while (0)

static inline size_t ga_min(size_t a, size_t b) {
    return a < b ? a : b;
}

static inline size_t ga_max(size_t a, size_t b) {
    return a > b ? a : b;
}

static inline size_t ga_clamp(size_t value, size_t low, size_t high) {
    return ga_min(ga_max(value, low), high);
}

static inline size_t ga_round_down(size_t value, size_t power_of_two) {
    return value & ~(power_of_two - 1);
}

static inline size_t ga_round_up(size_t value, size_t power_of_two) {
    return ga_round_down(value + power_of_two - 1, power_of_two);
}

static inline size_t ga_pieces(size_t size, size_t piece) {
    return (size + piece - 1) / piece;
}

static inline unsigned ga_log2(uint64_t nonzero) {
    return 63 - (unsigned)__builtin_clzll(nonzero);
}

static inline const char *ga_kind_name(gpualloc_kind kind) {
    return kind == GPUALLOC_DEVICE ? "device" : kind == GPUALLOC_PINNED ? "pinned" : "host";
}

/* Sets this thread's message. The arguments may include gpualloc_last_error(), to add to it. */
__attribute__((cold, format(printf, 1, 2))) void ga_explain(const char *format, ...);
#define GA_FAIL(status, ...) (ga_explain(__VA_ARGS__), GPUALLOC_##status)

typedef struct ga_size_text {
    char text[24];
} ga_size_text;

/* For messages: ga_pretty(1536).text is "1.50 KiB". */
ga_size_text ga_pretty(size_t size);

typedef struct ga_message {
    char text[512];
} ga_message;

/* A copy of this thread's message, to put back after a clean-up that may overwrite it. */
ga_message ga_save_message(void);
