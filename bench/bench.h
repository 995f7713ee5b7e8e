// What the parts of the benchmark share.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

constexpr size_t KIB = 1024, MIB = 1024 * KIB, GIB = 1024 * MIB;

inline double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline double quantile(std::vector<double> values, double share) {
    auto at = values.begin() + static_cast<ptrdiff_t>(share * static_cast<double>(values.size() - 1));
    std::nth_element(values.begin(), at, values.end());
    return *at;
}

// The median time of `work`, after a first call that is not counted.
inline double seconds_for(const std::function<void()> &work, double budget = 0.05) {
    std::vector<double> times;
    work();
    for (double began = now(); times.size() < 3 || now() - began < budget;) {
        double start = now();
        work();
        times.push_back(now() - start);
    }
    return quantile(times, 0.5);
}

// ---- report.cpp ----

// Ends this process's measurement if a CUDA or gpualloc call failed.
#define MUST(call) must(static_cast<int>(call), #call)
[[noreturn]] void give_up(int failure, const char *call);

inline void must(int failure, const char *call) {
    if (failure)
        give_up(failure, call);
}

void open_report();
void record(const std::string &workload, const std::string &who, const std::string &metric, double value);

// Runs in a process of its own, so that no measurement inherits another's memory, threads or context.
bool apart(const std::string &what, const std::function<void()> &measure);
void print_report();
bool write_csv(const std::string &path);
std::string size_name(size_t size);

// ---- scripts.cpp ----

// With a size, an allocation into the slot; without, the free of what is there.
struct event {
    uint64_t size;
    uint32_t slot, stream;
};

// The set-up runs once. A pass leaves as many blocks live as it found, so it can run again.
struct script {
    std::vector<event> setup, pass;
    size_t slots = 0, streams = 0, threads = 1;
    size_t peak_bytes = 0, peak_event = 0; // of a trace
};

script churn_script(size_t live, size_t least, size_t most, size_t streams, size_t steps);
script trace_script(const std::string &path);

// ---- allocation.cpp ----

bool peer_is_built(const std::string &name);
void measure_speed(const std::string &workload, const script &work, const std::string &who);
void measure_fit(const std::string &workload, const script &work, const std::string &who);

// ---- stamps.cu: marks all over a block, which are written and checked in stream order ----

void stamp(void *ptr, size_t size, uint64_t mark, bool checks, cudaStream_t stream);
bool stamps_were_intact();

// ---- data.cpp and lua.cpp ----

void measure_copies();
void measure_initialisation();
void measure_first_pinned(bool with_gpualloc);
void measure_hashes();
void measure_lua();
