#include "backend/cuda/kernels.h"
#include "base/noise.h"

#define KERNEL extern "C" __global__ void __launch_bounds__(GA_KERNEL_THREADS)

KERNEL ga_noise(uint8_t *dst, uint64_t seed, size_t size) {
    const size_t stride = size_t{gridDim.x} * blockDim.x;
    for (size_t index = size_t{blockIdx.x} * blockDim.x + threadIdx.x; 8 * index < size; index += stride) {
        uint64_t word = ga_noise_word(seed, index);
        if (reinterpret_cast<uintptr_t>(dst) % 8 == 0 && 8 * index + 8 <= size)
            reinterpret_cast<uint64_t *>(dst)[index] = word;
        else
            for (size_t at = 8 * index; at < 8 * index + 8 && at < size; at++, word >>= 8)
                dst[at] = static_cast<uint8_t>(word);
    }
}

/* Neighbouring threads read different words of the key, which constant memory would serve one at a time. */
static __device__ const ga_xxh3_key *share(const ga_xxh3_key &key) {
    __shared__ ga_xxh3_key shared;
    if (threadIdx.x == 0)
        shared = key;
    __syncthreads();
    return &shared;
}

/* Four threads take each block, a pair of lanes apiece, so no sum ever crosses threads. */
KERNEL ga_hash_window(ga_xxh3_window window, ga_xxh3_key given) {
    const ga_xxh3_key *key = share(given);
    size_t block = size_t{blockIdx.x} * GA_BLOCKS_AT_ONCE + threadIdx.x / GA_XXH3_PAIRS;
    if (block < window.blocks)
        ga_xxh3_sum(window.start, window.size, window.first_block + block, threadIdx.x % GA_XXH3_PAIRS, key,
                    &window.sums[block]);
}

/* One thread block for each task. Its first eight threads carry the lanes across one round's sums while the
 * others go on to the next round. */
KERNEL ga_hash_tasks(ga_xxh3_task *tasks, ga_xxh3_key given) {
    __shared__ ga_xxh3_lanes sums[2][GA_BLOCKS_AT_ONCE];
    __shared__ const uint8_t *start;
    __shared__ size_t size;
    ga_xxh3_task &task = tasks[blockIdx.x];
    if (threadIdx.x == 0) { /* the task is across the bus */
        start = task.start;
        size = task.size;
    }
    const ga_xxh3_key *key = share(given);
    if (size <= GA_XXH3_LONGEST_SHORT) {
        if (threadIdx.x < size)
            task.bytes[threadIdx.x] = start[threadIdx.x];
        return;
    }
    const size_t blocks = ga_xxh3_blocks(size), mine = threadIdx.x / GA_XXH3_PAIRS, lane = threadIdx.x;
    uint64_t value = key->start[lane % GA_XXH3_LANES];
    for (size_t first = 0; first < blocks; first += GA_BLOCKS_AT_ONCE) {
        ga_xxh3_lanes *round = sums[first / GA_BLOCKS_AT_ONCE % 2];
        if (first + mine < blocks)
            ga_xxh3_sum(start, size, first + mine, threadIdx.x % GA_XXH3_PAIRS, key, &round[mine]);
        __syncthreads();
        if (lane >= GA_XXH3_LANES)
            continue;
        unsigned scrambled = min(blocks - 1 - first, size_t{GA_BLOCKS_AT_ONCE});
#pragma unroll 8
        for (unsigned block = 0; block < scrambled; block++)
            value = ga_xxh3_step(value, round[block].lane[lane], key, lane);
        if (scrambled < GA_BLOCKS_AT_ONCE)
            task.lanes.lane[lane] = value + round[scrambled].lane[lane];
    }
}
