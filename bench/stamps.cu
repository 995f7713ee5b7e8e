#include "bench.h"

namespace {

constexpr size_t STRIDE = 64 * KIB, THREADS = 256;

__device__ bool damaged;

__global__ void visit(char *start, size_t size, uint64_t mark, bool checks) {
    for (size_t at = threadIdx.x * STRIDE; at + sizeof mark <= size; at += THREADS * STRIDE) {
        auto *word = reinterpret_cast<uint64_t *>(start + at);
        if (!checks)
            *word = mark + at;
        else if (*word != mark + at)
            damaged = true;
    }
}

} // namespace

void stamp(void *ptr, size_t size, uint64_t mark, bool checks, cudaStream_t stream) {
    visit<<<1, THREADS, 0, stream>>>(static_cast<char *>(ptr), size, mark << 40, checks);
}

bool stamps_were_intact() {
    bool found = true;
    return !cudaDeviceSynchronize() && !cudaMemcpyFromSymbol(&found, damaged, sizeof found) && !found;
}
