/* A fuzzer's bytes as a series of choices. Once they run out, every choice is 0. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct input {
    const uint8_t *next, *end;
    bool narrate;
} input;

/* From 0 to `count` - 1. */
static inline size_t choose_from(input *source, size_t count) {
    size_t value = 0;
    for (size_t span = count - 1; span; span >>= 8)
        value = value << 8 | (source->next < source->end ? *source->next++ : 0);
    return value % count;
}

/* scripts/fuzz.sh sets this when it is given a crash file. */
static inline bool narration_wanted(void) {
    return getenv("GPUALLOC_FUZZ_NARRATE") != NULL;
}

#define NARRATE(source, ...)                                                                                 \
    ((source)->narrate ? (void)(fprintf(stderr, __VA_ARGS__), fputc('\n', stderr)) : (void)0)

#define INSIST(condition, ...)                                                                               \
    ((condition) ? (void)0                                                                                   \
                 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition),                \
                    fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), abort()))
