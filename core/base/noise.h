/* Seeded noise with random access, for the host and for kernels. Byte n is byte n % 8 of word n / 8, least
 * significant first. Users compare it across back ends and releases, so it never changes. */
#pragma once

#include "base/portable.h"

/* The SplitMix64 finaliser: a bijection, so no word repeats within one seed. */
GA_PORTABLE uint64_t ga_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* The seed is mixed first, or nearby seeds could give one sequence at different offsets. */
GA_PORTABLE uint64_t ga_noise_word(uint64_t seed, uint64_t index) {
    return ga_mix(ga_mix(seed) + (index + 1) * 0x9e3779b97f4a7c15U);
}
