// The benchmark: gpualloc beside its peers, in one run.
#include "bench.h"

#include <fnmatch.h>
#include <getopt.h>

#include <filesystem>

namespace {

const char usage[] = R"(usage: gpualloc-bench [--only PATTERN]... [--peer PATTERN]... [--csv FILE] [TRACE]...

  --only   workloads to run: pair, mixed, streams, threads, many, million, 'plain *', 'pinned *',
           'trace *', 'fit *', copy, init, 'first pinned', hash, lua
  --peer   allocators to run: gpualloc, cudaMalloc, cudaMallocAsync, cub, rmm-pool, rmm-arena,
           rmm-binning, torch, torch-expandable
  TRACE    a log in RMM's format
)";

using names = std::vector<std::string>;

const names stream_ordered = {"gpualloc",    "cudaMalloc", "cudaMallocAsync", "cub", "rmm-pool", "rmm-arena",
                              "rmm-binning", "torch",      "torch-expandable"};

names workload_patterns, peer_patterns;

bool wanted(const names &patterns, const std::string &name) {
    return patterns.empty() || std::any_of(patterns.begin(), patterns.end(), [&](const std::string &pattern) {
               return !fnmatch(pattern.c_str(), name.c_str(), 0);
           });
}

void contest(const std::string &workload, const script &work, const names &peers,
             decltype(measure_speed) measure = measure_speed) {
    for (const std::string &who : peers)
        if (wanted(workload_patterns, workload) && wanted(peer_patterns, who) && peer_is_built(who))
            apart((workload + ", ").append(who), [&] { measure(workload, work, who); });
}

void job(const std::string &workload, const std::function<void()> &measure) {
    if (wanted(workload_patterns, workload))
        apart(workload, measure);
}

void run_synthetic() {
    constexpr size_t steps = 100000;
    script threads = churn_script(200, 256, MIB, 1, steps);
    threads.threads = 8;
    contest("pair", churn_script(1, 4 * KIB, 4 * KIB, 1, steps), stream_ordered);
    contest("mixed", churn_script(1000, 256, 16 * MIB, 1, steps), stream_ordered);
    contest("streams", churn_script(1000, 256, 16 * MIB, 4, steps), stream_ordered);
    contest("threads", threads, stream_ordered);
    contest("many", churn_script(100000, 256, 64 * KIB, 1, 4 * steps), stream_ordered);
    contest("million", churn_script(1000000, 256, 64 * KIB, 1, 10 * steps), {"gpualloc"});
    for (size_t size : {4 * KIB, 2 * MIB, 64 * MIB, 2 * GIB})
        contest("plain " + size_name(size), churn_script(1, size, size, 1, steps / 10),
                {"gpualloc-plain", "cudaMalloc"});
    for (size_t size : {4 * KIB, 2 * MIB})
        contest("pinned " + size_name(size), churn_script(1, size, size, 1, steps / 10),
                {"gpualloc-pinned", "cudaMallocHost"});
}

void run_data() {
    job("copy", measure_copies);
    job("init", measure_initialisation);
    job("first pinned", [] { measure_first_pinned(true); });
    job("first pinned", [] { measure_first_pinned(false); });
    job("hash", measure_hashes);
#ifdef WITH_LUA
    job("lua", measure_lua);
#endif
}

void name_device() {
    cudaDeviceProp device{};
    must(cudaGetDeviceProperties(&device, 0), "there is no usable GPU");
    printf("%s; each figure is a median, and ns are for one allocation and its free\n", device.name);
    record("device", "cuda", "GiB", static_cast<double>(device.totalGlobalMem) / GIB);
}

} // namespace

int main(int count, char **arguments) try {
    const option options[] = {{"only", 1, nullptr, 'o'},
                              {"peer", 1, nullptr, 'p'},
                              {"csv", 1, nullptr, 'c'},
                              {"help", 0, nullptr, 'h'},
                              {}};
    std::string csv;
    for (int found; (found = getopt_long(count, arguments, "h", options, nullptr)) != -1;) {
        if (found == 'c') {
            csv = optarg;
        } else if (found == 'o' || found == 'p') {
            (found == 'o' ? workload_patterns : peer_patterns).emplace_back(optarg);
        } else {
            fputs(usage, found == 'h' ? stdout : stderr);
            return found == 'h' ? 0 : 2;
        }
    }
    std::vector<std::pair<std::string, script>> traces;
    for (int i = optind; i < count; i++)
        traces.emplace_back(std::filesystem::path(arguments[i]).stem(), trace_script(arguments[i]));
    setenv("GPUALLOC_BACKEND", "cuda", 1); // NOLINT(concurrency-mt-unsafe)
    open_report();
    if (!apart("device", name_device))
        return 3;
    run_synthetic();
    for (const auto &[name, work] : traces) {
        contest("trace " + name, work, stream_ordered);
        contest("fit " + name, work,
                {"gpualloc", "cudaMallocAsync", "rmm-pool", "rmm-arena", "torch", "torch-expandable"},
                measure_fit);
    }
    run_data();
    print_report();
    must(!csv.empty() && !write_csv(csv), "cannot write the CSV file");
} catch (const std::exception &problem) {
    fprintf(stderr, "%s\n", problem.what());
    return 2;
}
