// Copies, initialisation and hashes, each beside plain CUDA.
#include "bench.h"

#include <gpualloc.h>

#include <list>

#include XXHASH_HEADER

namespace {

// In turns, so that a machine whose speed drifts slows both.
void compare(const std::string &workload, const std::function<void()> &ours,
             const std::function<void()> &cuda) {
    std::vector<double> times[2];
    for (double began = now(); times[0].empty() || (times[0].size() < 5 && now() - began < 0.3);) {
        times[0].push_back(seconds_for(ours, 0.004));
        times[1].push_back(seconds_for(cuda, 0.004));
    }
    record(workload, "gpualloc", "us", quantile(times[0], 0.5) * 1e6);
    record(workload, "cuda", "us", quantile(times[1], 0.5) * 1e6);
}

void *memory(const std::string &kind, size_t size) {
    void *ptr = nullptr;
    static std::list<std::vector<char>> pageable;
    if (kind == "pageable")
        return pageable.emplace_back(size, 1).data();
    MUST(kind == "device" ? gpualloc_malloc(&ptr, size) : gpualloc_malloc_pinned(&ptr, size));
    return ptr;
}

} // namespace

// cudaMemcpy may return before a copy to the device has landed, and gpualloc_copy does not, so it gets a
// wait.
void measure_copies() {
    const std::vector<std::string> kinds = {"pageable", "pinned", "device"};
    std::vector<void *> sources, targets;
    for (const std::string &kind : kinds) {
        sources.push_back(memory(kind, 4 * GIB));
        targets.push_back(memory(kind, 4 * GIB));
    }
    for (size_t from = 0; from < kinds.size(); from++) {
        for (size_t to = 0; to < kinds.size(); to++) {
            bool early = kinds[to] == "device" && kinds[from] != "pinned";
            bool on_host = kinds[to] != "device" && kinds[from] != "device";
            for (size_t size : {size_t{1}, 4 * KIB, 100 * KIB, MIB, 3 * MIB, 20 * MIB, 256 * MIB, 4 * GIB}) {
                if (on_host && size > GIB)
                    continue;
                compare(
                    "copy " + kinds[from] + " to " + kinds[to] + " " + size_name(size),
                    [&] { MUST(gpualloc_copy(targets[to], sources[from], size)); },
                    [&] {
                        MUST(cudaMemcpy(targets[to], sources[from], size, cudaMemcpyDefault));
                        MUST(early ? cudaStreamSynchronize(nullptr) : cudaSuccess);
                    });
            }
        }
    }
}

void measure_initialisation() {
    void *source = memory("pageable", GIB), *ptr = nullptr;
    for (bool zero : {false, true}) {
        for (size_t size = 4 * KIB; size <= GIB; size *= 8) {
            gpualloc_request request = {size, GPUALLOC_DEVICE, 0, zero, zero ? nullptr : source};
            compare((zero ? "zero-init " : "copy-init ") + size_name(size),
                    [&] {
                        MUST(gpualloc_alloc(&ptr, &request));
                        MUST(gpualloc_free(ptr));
                    },
                    [&] {
                        MUST(cudaMalloc(&ptr, size));
                        MUST(zero ? cudaMemset(ptr, 0, size)
                                  : cudaMemcpy(ptr, source, size, cudaMemcpyHostToDevice));
                        MUST(cudaFree(ptr));
                    });
        }
    }
}

void measure_first_pinned(bool with_gpualloc) {
    void *ptr = nullptr;
    MUST(cudaFree(nullptr));
    double start = now();
    MUST(with_gpualloc ? static_cast<int>(gpualloc_malloc_pinned(&ptr, GIB)) : cudaMallocHost(&ptr, GIB));
    record("first pinned 1GiB", with_gpualloc ? "gpualloc" : "cuda", "us", (now() - start) * 1e6);
}

void measure_hashes() {
    void *device = memory("device", GIB);
    void *landing = memory("pinned", GIB);
    std::vector<gpualloc_range> ranges;
    std::vector<uint64_t> hashes(4 * GIB / MIB);
    MUST(gpualloc_randomize(device, 1, GIB));
    for (size_t size : {4 * KIB, MIB, 32 * MIB, GIB}) {
        compare(
            "hash " + size_name(size), [&] { MUST(gpualloc_hash(device, size, 0, hashes.data())); },
            [&] {
                MUST(cudaMemcpy(landing, device, size, cudaMemcpyDeviceToHost));
                hashes[1] = XXH3_64bits(landing, size);
            });
        must(hashes[0] != hashes[1], "THE HASHES DIFFER");
    }
    for (size_t i = 0; i < hashes.size(); i++)
        ranges.push_back({memory("device", MIB), MIB});
    double time =
        seconds_for([&] { MUST(gpualloc_hash_many(ranges.data(), ranges.size(), 0, hashes.data())); });
    record("hash 4096 of 1MiB", "gpualloc", "GB/s", 4 * GIB / time / 1e9);
}
