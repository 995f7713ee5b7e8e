// An allocator under test. All are called through this one virtual interface, gpualloc too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <string>

struct peer {
    virtual ~peer() = default;

    // Null when it is out of memory.
    virtual void *allocate(size_t size, cudaStream_t stream) = 0;
    virtual void release(void *ptr, size_t size, cudaStream_t stream) = 0;

    // Takes its memory up front, and so is charged only for the addresses that it hands out.
    virtual bool preallocates() const {
        return false;
    }
};

// `limit` is 0 where there is room to spare. Otherwise only that much of the card will be left to the peer.
peer *make_builtin_peer(const std::string &name, size_t limit);
extern "C" __attribute__((visibility("default"))) peer *make_peer(const std::string &name, size_t limit);
