// Plays scripts on a peer, and measures time and memory.
#include "bench.h"
#include "peers/peer.h"

#include <dlfcn.h>
#include <pthread.h>

#include <cmath>
#include <filesystem>
#include <thread>

namespace {

// A pass that takes longer is cut off, and counts for the part that was done.
constexpr double LONGEST_PASS = 0.3, LONGEST_FIRST_PASS = 3, SECONDS_OF_PASSES = 0.3;

std::string plugin_of(const std::string &name) {
    std::string family = name.substr(0, name.find('-'));
    if (family != "rmm" && family != "torch")
        return "";
    return std::filesystem::read_symlink("/proc/self/exe").replace_filename("peer_" + family + ".so");
}

peer &open_peer(const std::string &name, size_t limit) {
    auto *make = make_builtin_peer;
    if (!plugin_of(name).empty()) {
        void *plugin = dlopen(plugin_of(name).c_str(), RTLD_LAZY);
        must(!plugin, dlerror());
        make = reinterpret_cast<decltype(make)>(dlsym(plugin, "make_peer"));
    }
    peer *made = make(name, limit);
    must(!made, "make the peer");
    return *made;
}

size_t free_on_device() {
    size_t available = 0, total = 0;
    MUST(cudaMemGetInfo(&available, &total));
    return available;
}

struct block {
    void *ptr;
    size_t size;
};

struct refused {};

class player {
  public:
    std::vector<block> blocks;
    std::vector<cudaStream_t> streams;
    bool cut_off = false;

    explicit player(const script &work) : blocks(work.slots), streams(work.streams + 1) {
        for (size_t i = 1; i < streams.size(); i++)
            MUST(cudaStreamCreateWithFlags(&streams[i], cudaStreamNonBlocking));
    }

    void perform(peer &under_test, const event &next) {
        block &slot = blocks[next.slot];
        if (!next.size) {
            under_test.release(slot.ptr, slot.size, streams[next.stream]);
            slot.ptr = nullptr;
        } else if (slot = {under_test.allocate(next.size, streams[next.stream]), next.size}; !slot.ptr) {
            throw refused();
        }
    }

    // Returns nanoseconds for each allocation and its free.
    template <class Step> double play(const std::vector<event> &events, double longest, Step step) {
        double start = now();
        size_t done = 0;
        while (done < events.size() && !(cut_off = now() - start > longest))
            for (size_t stop = std::min(done + 256, events.size()); done < stop; done++)
                step(events[done]);
        return (now() - start) * 2e9 / static_cast<double>(done);
    }

    double play(peer &under_test, const std::vector<event> &events, double longest) {
        return play(events, longest, [&](const event &next) { perform(under_test, next); });
    }

    // After a trace was cut off. A churn script can simply start again.
    void free_all(peer &under_test) {
        for (uint32_t slot = 0; slot < blocks.size(); slot++)
            if (blocks[slot].ptr)
                perform(under_test, {0, slot, 0});
    }
};

// Reading the clock around each call costs about as much as a fast call, so this is a pass of its own.
std::vector<double> time_each_pair(peer &under_test, player &playing, const script &work) {
    std::vector<double> pairs, overheads, halves(work.slots, -1);
    for (int i = 0; i < 1000; i++) {
        double start = now();
        overheads.push_back(now() - start);
    }
    double overhead = quantile(overheads, 0.5);
    pairs.resize(work.pass.size());
    pairs.clear();
    playing.play(work.pass, LONGEST_PASS, [&](const event &next) {
        double start = now();
        playing.perform(under_test, next);
        double taken = now() - start - overhead, &half = halves[next.slot];
        if (half >= 0)
            pairs.push_back((half + taken) * 1e9);
        half = half >= 0 ? -1 : std::max(taken, 0.0);
    });
    return pairs;
}

// The first pass of a trace: its time, and the most memory that it held as the driver sees it.
void measure_cold(const std::string &workload, const std::string &who, peer &under_test, player &playing,
                  const script &work, size_t free_before) {
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    size_t least_free = SIZE_MAX, done = 0;
    double time = playing.play(work.pass, LONGEST_FIRST_PASS, [&](const event &next) {
        playing.perform(under_test, next);
        if (auto address = reinterpret_cast<uintptr_t>(playing.blocks[next.slot].ptr)) {
            lowest = std::min(lowest, address);
            highest = std::max(highest, address + next.size);
        }
        if (++done == work.peak_event)
            least_free = free_on_device();
    });
    size_t held =
        under_test.preallocates() ? highest - lowest : free_before - std::min(least_free, free_on_device());
    if (playing.cut_off)
        return;
    record(workload, who, "cold_ms", time * static_cast<double>(work.pass.size()) / 2e6);
    record(workload, who, "waste_%",
           100 * (static_cast<double>(held) / static_cast<double>(work.peak_bytes) - 1));
}

std::vector<double> warm_passes(peer &under_test, player &playing, const script &work,
                                pthread_barrier_t *together) {
    std::vector<double> times;
    for (double began = now(); times.size() < 4 || (!together && now() - began < SECONDS_OF_PASSES);) {
        if (work.peak_bytes)
            playing.free_all(under_test);
        if (together)
            pthread_barrier_wait(together);
        times.push_back(playing.play(under_test, work.pass, LONGEST_PASS));
        if (playing.cut_off && !together && times.size() == 2)
            break;
    }
    times.erase(times.begin());
    return times;
}

void measure_on_threads(const std::string &workload, const script &work, const std::string &who) {
    peer &under_test = open_peer(who, 0);
    pthread_barrier_t together;
    pthread_barrier_init(&together, nullptr, static_cast<unsigned>(work.threads));
    std::vector<double> medians(work.threads), tails(work.threads);
    std::vector<std::thread> threads(work.threads);
    for (size_t i = 0; i < work.threads; i++)
        threads[i] = std::thread([&, i] {
            player playing(work);
            playing.play(under_test, work.setup, LONGEST_FIRST_PASS);
            medians[i] = quantile(warm_passes(under_test, playing, work, &together), 0.5);
            pthread_barrier_wait(&together);
            tails[i] = quantile(time_each_pair(under_test, playing, work), 0.999);
            pthread_barrier_wait(&together);
        });
    for (std::thread &thread : threads)
        thread.join();
    record(workload, who, "ns", quantile(medians, 0.5));
    record(workload, who, "p99.9_ns", quantile(tails, 0.5));
}

} // namespace

bool peer_is_built(const std::string &name) {
    return plugin_of(name).empty() || std::filesystem::exists(plugin_of(name));
}

void measure_speed(const std::string &workload, const script &work, const std::string &who) try {
    MUST(cudaFree(nullptr));
    if (work.threads > 1)
        return measure_on_threads(workload, work, who);
    player playing(work);
    size_t free_before = free_on_device();
    peer &under_test = open_peer(who, 0);
    if (work.peak_bytes)
        measure_cold(workload, who, under_test, playing, work, free_before);
    else
        playing.play(under_test, work.setup, LONGEST_FIRST_PASS);
    must(playing.cut_off && !work.peak_bytes, "too slow to set up");
    record(workload, who, "ns", quantile(warm_passes(under_test, playing, work, nullptr), 0.5));
    if (work.peak_bytes)
        playing.free_all(under_test);
    std::vector<double> pairs = time_each_pair(under_test, playing, work);
    record(workload, who, "p50_ns", quantile(pairs, 0.5));
    record(workload, who, "p99.9_ns", quantile(pairs, 0.999));
} catch (refused) {
    must(1, "out of memory");
}

// Peers with no limit of their own get a card on which only that much is left.
void measure_fit(const std::string &workload, const script &work, const std::string &who) try {
    size_t limit = work.peak_bytes + work.peak_bytes / 50;
    void *ballast = nullptr;
    stamp(nullptr, 0, 0, false, nullptr);
    player playing(work);
    peer &under_test = open_peer(who, limit);
    if (who != "gpualloc" && !under_test.preallocates())
        MUST(cudaMalloc(&ballast, free_on_device() - limit));
    std::vector<event> made_by(work.slots);
    std::vector<uint64_t> marks(work.slots);
    uint64_t serial = 0;
    double time = playing.play(work.pass, 20 * LONGEST_FIRST_PASS, [&](const event &next) {
        const block &slot = playing.blocks[next.slot];
        cudaStream_t stream = playing.streams[next.stream];
        if (!next.size && made_by[next.slot].stream != next.stream)
            MUST(cudaStreamSynchronize(playing.streams[made_by[next.slot].stream]));
        if (!next.size)
            stamp(slot.ptr, slot.size, marks[next.slot], true, stream);
        playing.perform(under_test, made_by[next.slot] = next);
        if (next.size)
            stamp(slot.ptr, slot.size, marks[next.slot] = ++serial, false, stream);
    });
    must(playing.cut_off, "too slow");
    must(!stamps_were_intact(), "DATA WAS DAMAGED");
    record(workload, who, "fit_s", time * static_cast<double>(work.pass.size()) / 2e9);
} catch (refused) {
    record(workload, who, "fit_s", HUGE_VAL);
}
