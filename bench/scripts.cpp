// Workloads as lists of events, made ahead so that making them is not timed.
#include "bench.h"

#include <trace.h>

#include <cmath>
#include <cstring>
#include <memory>
#include <random>
#include <stdexcept>

// Each step frees a random block, on its own stream, and allocates another of a log-uniform size.
script churn_script(size_t live, size_t least, size_t most, size_t streams, size_t steps) {
    std::mt19937_64 dice(live); // NOLINT(cert-msc51-cpp): every peer gets the same work
    std::uniform_real_distribution<double> exponent(std::log(least), std::log(most));
    script made;
    made.slots = live;
    made.streams = streams;
    auto allocation = [&](uint32_t slot) {
        return event{static_cast<uint64_t>(std::llround(std::exp(exponent(dice)))), slot,
                     static_cast<uint32_t>(1 + slot % streams)};
    };
    for (uint32_t slot = 0; slot < live; slot++)
        made.setup.push_back(allocation(slot));
    while (steps--) {
        event next = allocation(static_cast<uint32_t>(dice() % live));
        made.pass.push_back({0, next.slot, next.stream});
        made.pass.push_back(next);
    }
    return made;
}

script trace_script(const std::string &path) {
    std::unique_ptr<FILE, int (*)(FILE *)> file(fopen(path.c_str(), "rb"), fclose);
    std::unique_ptr<trace_reader, void (*)(trace_reader *)> reader(file ? trace_open(file.get()) : nullptr,
                                                                   trace_close);
    if (!reader)
        throw std::runtime_error(path + ": " + strerror(errno));
    script made;
    std::vector<event> live;
    size_t bytes = 0;
    for (trace_event read; trace_next(reader.get(), &read);) {
        live.resize(std::max<size_t>(live.size(), read.block + 1));
        bytes += read.size - live[read.block].size;
        made.pass.push_back(live[read.block] = {read.size, read.block, read.stream});
        made.streams = std::max<size_t>(made.streams, read.stream);
        if (bytes > made.peak_bytes) {
            made.peak_bytes = bytes;
            made.peak_event = made.pass.size();
        }
    }
    const trace_notes *notes = trace_notes_of(reader.get());
    if (*notes->problem || made.pass.empty())
        throw std::runtime_error(path + ": line " + std::to_string(notes->line) + ": " +
                                 (*notes->problem ? notes->problem : "there is no allocation"));
    for (const event &left : live)
        if (left.size)
            made.pass.push_back({0, left.slot, left.stream});
    made.slots = live.size();
    return made;
}
