/* The simulated device: a CUDA driver that is harsher than the real one.
 *
 * Work is deferred, and runs in a seeded order that CUDA's rules allow but no GPU is likely to choose. Device
 * addresses fault when the CPU touches them. Fresh memory holds noise. Handles are recycled at once. What
 * would crash or corrupt on a GPU is recorded as a violation, after which every wait fails.
 *
 * Below ga_sim_open is what a program would do through CUDA itself, for tests and fuzzers. */
#pragma once

#include "backend/backend.h"

#include <stdatomic.h>

typedef struct ga_sim_options {
    int devices;
    size_t memory; /* of each */
    uint64_t seed;
} ga_sim_options;

void ga_sim_open(ga_backend *backend, const ga_sim_options *options);

/* Forgets everything, and returns how many pages, slabs, registrations, reservations and events were left. */
size_t ga_sim_close(void);

/* The first violation, or null. */
const char *ga_sim_violation(void);

void ga_sim_set_device(int device);
void ga_sim_synchronize_device(int device);
void ga_sim_reset_device(int device);
gpualloc_stream ga_sim_create_blocking_stream(void);

/* Holds the stream until `*open`. With null, it holds until someone waits for the stream. */
void ga_sim_gate(gpualloc_stream stream, const atomic_bool *open);

/* Queues a kernel. It may call ga_sim_load and ga_sim_store, which act as the stream's device, and
 * no more. */
void ga_sim_launch(gpualloc_stream stream, ga_callback kernel, void *argument);
void ga_sim_load(void *out, const void *address, size_t size);
void ga_sim_store(void *address, const void *in, size_t size);

/* Captures are in global mode. Ending one that was invalidated gives null. */
typedef struct sim_graph ga_sim_graph;
ga_result ga_sim_begin_capture(gpualloc_stream stream);
ga_sim_graph *ga_sim_end_capture(gpualloc_stream stream);
void ga_sim_launch_graph(ga_sim_graph *graph, gpualloc_stream stream);
void ga_sim_destroy_graph(ga_sim_graph *graph);

/* Whether cudaIpcGetMemHandle would accept the pointer. */
bool ga_sim_exportable(const void *ptr);
