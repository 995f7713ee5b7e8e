/* The steps of XXH3-64 for inputs over 240 bytes, arranged for a GPU.
 *
 * XXH3 keeps eight 64-bit lanes. Within each 1 KiB block it only adds to them, so every block's sums can be
 * found at once, and each pair of lanes by itself. Only the scramble between blocks is serial. */
#pragma once

#include "base/portable.h"

enum {
    GA_XXH3_LONGEST_SHORT = 240,
    GA_XXH3_LANES = 8,
    GA_XXH3_PAIRS = GA_XXH3_LANES / 2,
    GA_XXH3_STRIPE = 64,
    GA_XXH3_STRIPES = 16,
    GA_XXH3_BLOCK = GA_XXH3_STRIPE * GA_XXH3_STRIPES,
};

#define GA_XXH3_PRIME32 0x9e3779b1U
#define GA_XXH3_PRIME64 0x9e3779b185ebca87U

typedef struct ga_xxh3_key {
    uint64_t secret[GA_XXH3_STRIPES + GA_XXH3_LANES];
    uint64_t last_stripe[GA_XXH3_LANES]; /* the secret again, from the odd offset that the last stripe uses */
    uint64_t start[GA_XXH3_LANES];
} ga_xxh3_key;

typedef struct __attribute__((aligned(16))) ga_xxh3_lanes {
    uint64_t lane[GA_XXH3_LANES];
} ga_xxh3_lanes;

/* A range for the device, and its answer: the final lanes, or a short input itself. */
typedef struct ga_xxh3_task {
    const uint8_t *start;
    size_t size;
    union {
        ga_xxh3_lanes lanes;
        uint8_t bytes[GA_XXH3_LONGEST_SHORT];
    };
} ga_xxh3_task;

/* Some of the blocks of one range, and where their sums go. */
typedef struct ga_xxh3_window {
    const uint8_t *start;
    size_t size, first_block, blocks;
    ga_xxh3_lanes *sums;
} ga_xxh3_window;

typedef struct __attribute__((aligned(16), may_alias)) ga_xxh3_pair {
    uint64_t even, odd;
} ga_xxh3_pair;

/* The last block has from 1 to 1024 bytes, and is not scrambled. */
GA_PORTABLE size_t ga_xxh3_blocks(size_t size) {
    return (size - 1) / GA_XXH3_BLOCK + 1;
}

GA_PORTABLE void ga_xxh3_absorb(ga_xxh3_pair *sum, ga_xxh3_pair data, const uint64_t *secret) {
    uint64_t even = data.even ^ secret[0], odd = data.odd ^ secret[1];
    sum->even += data.odd + (uint64_t)(uint32_t)even * (uint32_t)(even >> 32);
    sum->odd += data.even + (uint64_t)(uint32_t)odd * (uint32_t)(odd >> 32);
}

GA_PORTABLE ga_xxh3_pair ga_xxh3_load(const uint8_t *anywhere) {
    ga_xxh3_pair data;
    memcpy(&data, anywhere, sizeof data);
    return data;
}

/* Writes what one block adds to one pair of lanes. */
GA_PORTABLE void ga_xxh3_sum(const uint8_t *start, size_t size, size_t block, size_t pair,
                             const ga_xxh3_key *key, ga_xxh3_lanes *sums) {
    ga_xxh3_pair sum = {0, 0};
    const uint8_t *column = start + block * GA_XXH3_BLOCK + pair * sizeof sum;
    const uint64_t *secret = key->secret + 2 * pair;
    size_t stripes = GA_XXH3_STRIPES;
    if (block + 1 == ga_xxh3_blocks(size)) {
        stripes = (size - 1) % GA_XXH3_BLOCK / GA_XXH3_STRIPE;
        ga_xxh3_absorb(&sum, ga_xxh3_load(start + size - GA_XXH3_STRIPE + pair * sizeof sum),
                       key->last_stripe + 2 * pair);
    }
    if (stripes == GA_XXH3_STRIPES && (uintptr_t)column % sizeof sum == 0) {
        GA_UNROLLED
        for (size_t stripe = 0; stripe < GA_XXH3_STRIPES; stripe++)
            ga_xxh3_absorb(&sum, *(const ga_xxh3_pair *)(column + stripe * GA_XXH3_STRIPE), secret + stripe);
    } else {
        for (size_t stripe = 0; stripe < stripes; stripe++)
            ga_xxh3_absorb(&sum, ga_xxh3_load(column + stripe * GA_XXH3_STRIPE), secret + stripe);
    }
    *(ga_xxh3_pair *)&sums->lane[2 * pair] = sum;
}

/* Carries one lane across a block that is not the last. */
GA_PORTABLE uint64_t ga_xxh3_step(uint64_t value, uint64_t sum, const ga_xxh3_key *key, size_t lane) {
    value += sum;
    return (value ^ (value >> 47) ^ key->secret[GA_XXH3_STRIPES + lane]) * GA_XXH3_PRIME32;
}
