#include "rig.h"

#include <atomic>

const char *const rig_backend = "cuda";

struct rig_graph {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
};

namespace {

struct signals {
    volatile unsigned releases, mismatch, timed_out;
};

signals *shared; // pinned, so that the CPU and running kernels both see it
std::atomic<cudaError_t> first_error;

void note(cudaError_t error) {
    cudaError_t none = cudaSuccess;
    first_error.compare_exchange_strong(none, error);
}

// A test that would hang fails instead.
__global__ void spin(signals *signal, unsigned releases) {
    for (long long start = clock64(); signal->releases == releases && !signal->timed_out;)
        if (clock64() - start > 6000000000LL)
            signal->timed_out = 1;
}

__global__ void touch(signals *signal, uint8_t *start, uint8_t byte, size_t size, bool writes) {
    for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < size; at += gridDim.x * blockDim.x) {
        if (writes)
            start[at] = byte;
        else if (start[at] != byte)
            signal->mismatch = 1;
    }
}

// Loading a kernel waits for those that are running, so all are loaded before any stream is stalled.
void prepare_context() {
    note(cudaMallocHost(&shared, sizeof *shared));
    shared->releases = shared->mismatch = shared->timed_out = 0;
    spin<<<1, 1>>>(shared, 1);
    touch<<<1, 1>>>(shared, nullptr, 0, 0, true);
    note(cudaDeviceSynchronize());
}

} // namespace

bool rig_usable() {
    int count = 0;
    return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

void rig_begin() {
    first_error = cudaSuccess;
    note(cudaSetDevice(0));
    prepare_context();
}

const char *rig_end() {
    rig_release();
    rig_synchronize();
    const char *problem = shared->mismatch    ? "a kernel read other bytes than it expected"
                          : shared->timed_out ? "something waited for a stalled stream"
                                              : nullptr;
    note(cudaFreeHost(shared));
    return first_error != cudaSuccess ? cudaGetErrorString(first_error) : problem;
}

void rig_set_device(int device) {
    note(cudaSetDevice(device));
}

int rig_current_device() {
    int device = -1;
    note(cudaGetDevice(&device));
    return device;
}

void rig_synchronize() {
    note(cudaDeviceSynchronize());
}

void rig_reset() {
    note(cudaDeviceReset());
    shared = nullptr;
}

gpualloc_stream rig_blocking_stream() {
    cudaStream_t stream = nullptr;
    note(cudaStreamCreate(&stream));
    return stream;
}

void rig_stall(gpualloc_stream stream) {
    spin<<<1, 1, 0, stream>>>(shared, shared->releases);
    note(cudaGetLastError());
}

void rig_release() {
    if (!shared)
        prepare_context();
    shared->releases = shared->releases + 1;
}

void rig_write(gpualloc_stream stream, void *ptr, uint8_t byte, size_t size) {
    touch<<<64, 256, 0, stream>>>(shared, static_cast<uint8_t *>(ptr), byte, size, true);
    note(cudaGetLastError());
}

void rig_expect(gpualloc_stream stream, const void *ptr, uint8_t byte, size_t size) {
    touch<<<64, 256, 0, stream>>>(shared, static_cast<uint8_t *>(const_cast<void *>(ptr)), byte, size, false);
    note(cudaGetLastError());
}

void rig_begin_capture(gpualloc_stream stream) {
    note(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
}

rig_graph *rig_end_capture(gpualloc_stream stream) {
    rig_graph made{};
    if (cudaStreamEndCapture(stream, &made.graph) != cudaSuccess) {
        cudaGetLastError();
        return nullptr;
    }
    note(cudaGraphInstantiate(&made.executable, made.graph));
    return new rig_graph(made);
}

void rig_launch(rig_graph *graph, gpualloc_stream stream) {
    note(cudaGraphLaunch(graph->executable, stream));
}

void rig_destroy_graph(rig_graph *graph) {
    note(cudaGraphExecDestroy(graph->executable));
    note(cudaGraphDestroy(graph->graph));
    delete graph;
}

void *rig_foreign_alloc(size_t size) {
    void *ptr = nullptr;
    note(cudaMalloc(&ptr, size));
    return ptr;
}

void rig_foreign_free(void *ptr) {
    note(cudaFree(ptr));
}

size_t rig_available() {
    size_t available = 0, total = 0;
    note(cudaMemGetInfo(&available, &total));
    return available;
}

bool rig_exportable(const void *ptr) {
    cudaIpcMemHandle_t handle;
    cudaIpcGetMemHandle(&handle, const_cast<void *>(ptr));
    return cudaGetLastError() == cudaSuccess;
}

int rig_provoke_error() {
    return cudaSetDevice(1000);
}

int rig_take_error() {
    return cudaGetLastError();
}
