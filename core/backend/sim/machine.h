/* The simulated device's insides. One mutex guards all of it. The table's entries and the
 * ga_sim_* functions take it; all others expect it held. */
#pragma once

#include "backend/sim/sim.h"

#include <pthread.h>

/* ---- Handles ---- */

typedef struct sim_table {
    void **objects;
    size_t *vacant; /* a stack, so the handle freed last is the next one given out */
    size_t size, capacity, vacancies;
} sim_table;

/* Takes the object over and returns its handle; frees it and returns 0 when out of memory, or given null. */
uintptr_t sim_table_add(sim_table *table, void *object);
void *sim_table_get(const sim_table *table, uintptr_t handle);
void sim_table_remove(sim_table *table, uintptr_t handle);
uintptr_t sim_table_handle(size_t index);

/* ---- Work ---- */

/* A point in a stream's work, by the stream's ID; in a graph, by the branch's number. */
typedef struct sim_mark {
    ga_id stream;
    uint64_t position;
} sim_mark;

typedef struct sim_op sim_op;
struct sim_op {
    sim_op *next;
    enum { SIM_COPY, SIM_FILL, SIM_NOISE, SIM_KERNEL, SIM_WAIT, SIM_STALL } kind;
    unsigned branch; /* in a graph */
    char *dst;
    const char *src;
    size_t size;
    bool dst_pageable, src_pageable;
    void *snapshot;   /* owned: a pageable source or a kernel's arguments, as they were at the call */
    uint64_t pattern; /* a byte, or a seed */
    ga_callback kernel;
    void *argument;
    sim_mark awaited;
    uint64_t turns; /* a stall sits out this many, unless someone waits for it */
    const atomic_bool *open;
};

typedef struct sim_stream sim_stream;
struct sim_stream {
    ga_id id;
    int device;
    bool blocking; /* it and the legacy stream wait for each other */
    bool orphaned; /* destroyed: it goes when its work is done */
    sim_op *first, *last;
    uint64_t queued, done;
    sim_stream *next_busy;
    ga_sim_graph *capture;
    unsigned branch;
};

typedef struct sim_event {
    int device;
    sim_mark *marks;
    size_t count;
    ga_id capture; /* recorded in this capture, where marks[0] is in the graph */
} sim_event;

typedef struct sim_device {
    ga_id context; /* 0 until opened, and after a reset */
    size_t used;
    uint32_t peers; /* devices that may use its slabs */
    sim_stream *legacy;
} sim_device;

typedef struct sim_machine {
    ga_sim_options options;
    sim_device devices[GA_MAX_DEVICES];
    sim_table streams, events, pages;
    sim_stream *busy;
    size_t backlog; /* operations queued and not done */
    ga_sim_graph *captures;
    uint64_t dice;
    int running_device; /* whose operation is being carried out */
    const char *violation;
} sim_machine;

extern sim_machine sim;
extern pthread_mutex_t sim_mutex;

static inline void sim_unlock(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

/* Holds the mutex to the end of the scope. */
#define SIM_LOCKED                                                                                           \
    __attribute__((cleanup(sim_unlock), unused)) pthread_mutex_t *sim_held =                                 \
        (pthread_mutex_lock(&sim_mutex), &sim_mutex)

#define SIM_DECLARE(name, parameters, arguments) ga_result sim_##name parameters;
GA_DRIVER_CALLS(SIM_DECLARE)
void sim_event_destroy(ga_event event);

/* device.c */
ga_id sim_new_id(void);
ga_result sim_violate(const char *what);
ga_result sim_here(int *device);
bool sim_thread_is_relaxed(void);

/* scheduler.c */
ga_result sim_append(sim_stream *stream, sim_op op);
ga_result sim_submit(sim_stream *stream, sim_op op);
ga_result sim_order_with_legacy(sim_stream *stream);
sim_mark sim_tail(const sim_stream *stream);
bool sim_reached(sim_mark mark);
void sim_jostle(void);
ga_result sim_finish(sim_mark mark); /* these two drop the mutex while a gate is shut */
ga_result sim_finish_device(int device);
void sim_orphan(sim_stream *stream);

/* stream.c */
ga_result sim_resolve(gpualloc_stream handle, sim_stream **stream);
sim_stream *sim_new_stream(int device, bool blocking);
ga_result sim_drain(gpualloc_stream handle);
size_t sim_drop_streams_and_events(int device); /* returns the number of events */

/* graph.c */
ga_result sim_capture_op(sim_stream *stream, sim_op op);
ga_result sim_capture_record(sim_stream *stream, sim_event *event);
ga_result sim_capture_wait(sim_stream *stream, const sim_event *event);
ga_result sim_break_capture(sim_stream *stream);
ga_result sim_break_captures_on(int device);
ga_result sim_unsafe_call(void);
ga_result sim_legacy_allowed(int device, bool touching);

/* memory.c */
typedef struct sim_store sim_store;
gpualloc_kind sim_kind_of(const void *address, int *device);
ga_result sim_check_range(const void *address, size_t size);
sim_store *sim_translate(const void *address, size_t *offset, size_t *size);
size_t sim_drop_memory(int device, bool pages_too);

/* store.c */
sim_store *sim_store_new(size_t size, int device);
sim_store *sim_store_retain(sim_store *store);
void sim_store_release(sim_store *store);
size_t sim_store_size(const sim_store *store);
int sim_store_device(const sim_store *store);
void sim_store_read(const sim_store *store, size_t offset, char *out, size_t size);
void sim_store_write(sim_store *store, size_t offset, const char *in, uint8_t byte, size_t size);

/* transfer.c */
void sim_run_copy(const sim_op *op);
void sim_run_fill(const sim_op *op);
void sim_run_noise(const sim_op *op);
