// RMM's resources, each given all its memory up front. Binning covers 256 KiB to 4 MiB, over a pool.
#include "peer.h"

#include <rmm/mr/device/arena_memory_resource.hpp>
#include <rmm/mr/device/binning_memory_resource.hpp>
#include <rmm/mr/device/cuda_memory_resource.hpp>
#include <rmm/mr/device/pool_memory_resource.hpp>

namespace {

using resource = rmm::mr::device_memory_resource;

struct rmm_peer final : peer {
    resource *top;
    explicit rmm_peer(resource *chosen) : top(chosen) {}
    void *allocate(size_t size, cudaStream_t stream) override {
        try {
            return top->allocate(size, stream);
        } catch (const std::bad_alloc &) {
            return nullptr;
        }
    }
    void release(void *ptr, size_t size, cudaStream_t stream) override {
        top->deallocate(ptr, size, stream);
    }
    bool preallocates() const override {
        return true;
    }
};

} // namespace

peer *make_peer(const std::string &name, size_t limit) {
    size_t size = (limit ? limit : rmm::available_device_memory().first / 10 * 9) >> 21 << 21;
    resource *upstream = new rmm::mr::cuda_memory_resource;
    if (name == "rmm-arena")
        return new rmm_peer(new rmm::mr::arena_memory_resource<resource>(upstream, size));
    resource *pool = new rmm::mr::pool_memory_resource<resource>(upstream, size, size);
    return new rmm_peer(name == "rmm-pool" ? pool
                                           : new rmm::mr::binning_memory_resource<resource>(pool, 18, 22));
}
