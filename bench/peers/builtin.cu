// gpualloc, and the peers that come with the toolkit.
#include "peer.h"

#include <gpualloc.h>

#include <cub/util_allocator.cuh>

namespace {

template <class Allocate, class Release> peer *from_calls(Allocate allocate_with, Release release_with) {
    struct made final : peer {
        Allocate allocating;
        Release releasing;
        made(Allocate one, Release other) : allocating(one), releasing(other) {}
        void *allocate(size_t size, cudaStream_t stream) override {
            void *ptr = nullptr;
            return allocating(&ptr, size, stream) ? nullptr : ptr;
        }
        void release(void *ptr, size_t, cudaStream_t stream) override {
            if (releasing(ptr, stream))
                abort();
        }
    };
    return new made(allocate_with, release_with);
}

#define PEER(allocation, freeing)                                                                            \
    from_calls([](void **ptr, size_t size, [[maybe_unused]] cudaStream_t stream) { return allocation; },     \
               [](void *ptr, [[maybe_unused]] cudaStream_t stream) { return freeing; })

cub::CachingDeviceAllocator *cub_cache;

} // namespace

peer *make_builtin_peer(const std::string &name, size_t limit) {
    if (name == "gpualloc") {
        if (limit)
            gpualloc_configure("limit", std::to_string(limit).c_str());
        return PEER(gpualloc_malloc_async(ptr, size, stream), gpualloc_free_async(ptr, stream));
    }
    if (name == "gpualloc-plain")
        return PEER(gpualloc_malloc(ptr, size), gpualloc_free(ptr));
    if (name == "gpualloc-pinned")
        return PEER(gpualloc_malloc_pinned(ptr, size), gpualloc_free(ptr));
    if (name == "cudaMalloc")
        return PEER(cudaMalloc(ptr, size), cudaFree(ptr));
    if (name == "cudaMallocHost")
        return PEER(cudaMallocHost(ptr, size), cudaFreeHost(ptr));
    if (name == "cub") {
        cub_cache = new cub::CachingDeviceAllocator(2U, 8U); // powers of two from 256 bytes, with no cap
        return PEER(cub_cache->DeviceAllocate(ptr, size, stream), cub_cache->DeviceFree(ptr));
    }
    cudaMemPool_t pool;
    uint64_t never = UINT64_MAX;
    if (name != "cudaMallocAsync" || cudaDeviceGetDefaultMemPool(&pool, 0) ||
        cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never))
        return nullptr;
    return PEER(cudaMallocAsync(ptr, size, stream), cudaFreeAsync(ptr, stream));
}
