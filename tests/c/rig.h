/* What a CUDA program does for itself, once for the real driver and once for the simulated one, so that the
 * same tests run on both. */
#pragma once

#include <gpualloc.h>

#ifdef __cplusplus
extern "C" {
#endif

extern const char *const rig_backend;

/* False where the machine has no GPU. */
bool rig_usable(void);

/* Around each test. The end waits for all work, and gives what went wrong, or null. */
void rig_begin(void);
const char *rig_end(void);

void rig_set_device(int device);
int rig_current_device(void);
void rig_synchronize(void);
void rig_reset(void);

gpualloc_stream rig_blocking_stream(void);

/* Holds the stream busy until rig_release, which lets all such streams go. */
void rig_stall(gpualloc_stream stream);
void rig_release(void);

/* Kernels. rig_end fails if an expectation was not met. */
void rig_write(gpualloc_stream stream, void *ptr, uint8_t byte, size_t size);
void rig_expect(gpualloc_stream stream, const void *ptr, uint8_t byte, size_t size);

/* Global-mode capture. Ending one that was broken gives null. */
typedef struct rig_graph rig_graph;
void rig_begin_capture(gpualloc_stream stream);
rig_graph *rig_end_capture(gpualloc_stream stream);
void rig_launch(rig_graph *graph, gpualloc_stream stream);
void rig_destroy_graph(rig_graph *graph);

/* cudaMalloc, cudaFree, cudaMemGetInfo and cudaIpcGetMemHandle. */
void *rig_foreign_alloc(size_t size);
void rig_foreign_free(void *ptr);
size_t rig_available(void);
bool rig_exportable(const void *ptr);

/* Leaves an error for cudaGetLastError and returns it; and takes the one that is there. 0 without cudart. */
int rig_provoke_error(void);
int rig_take_error(void);

#ifdef __cplusplus
}
#endif
