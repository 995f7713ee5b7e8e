/* The shadow model's picture of a program: its streams, pools, blocks and graphs, and the work it
 * has queued. */
#pragma once

#include "backend/sim/sim.h"
#include "input.h"

enum { DEVICES = 2, STREAMS = 8, POOLS = 3, BLOCKS = 24, GRAPHS = 2, GRAPH_RANGES = 8 };

/* Streams from here on are created; those before are each device's legacy and per-thread streams. */
enum { FIRST_CREATED = 2 * DEVICES };

/* Every byte of a block up to this size is shadowed. A larger one holds one byte value throughout. */
#define SHADOWED (8 * GA_KIB)

typedef struct shadow_stream {
    gpualloc_stream handle;
    int device;
    bool exists, blocking;
} shadow_stream;

typedef struct shadow_graph {
    ga_sim_graph *handle;
    int device;
    gpualloc_range ranges[GRAPH_RANGES]; /* it may touch these at any launch */
    size_t count;
} shadow_graph;

typedef struct shadow_block {
    uint8_t *start;
    size_t size, align;
    gpualloc_pool *pool;
    gpualloc_kind kind;
    int device;
    uint64_t serial;
    shadow_stream *busy_on;   /* all its queued work is before this stream's end; or it has none */
    bool adrift;              /* or else some is, on a stream that was destroyed */
    bool shared;              /* other streams read it, and the library was told */
    const shadow_graph *made; /* in this graph, whose launches give it its contents */
    bool known;               /* its contents are those below */
    uint8_t shadow[SHADOWED];
} shadow_block;

typedef struct world {
    input source;
    int devices;
    bool roomy; /* the devices are too large to fill */
    shadow_stream streams[STREAMS];
    gpualloc_pool *pools[POOLS];
    gpualloc_pool_options pool_options[POOLS];
    bool lent[POOLS]; /* shared with the other device */
    shadow_block blocks[BLOCKS];
    shadow_graph graphs[GRAPHS];
    uint64_t serials;
    enum { HEALTHY, DRIVER_FAILS, HOST_FAILS } sabotage;
    size_t sabotage_after, sabotage_length;
} world;

extern world the;

#define CHOOSE(count) choose_from(&the.source, count)
#define SAY(...) NARRATE(&the.source, __VA_ARGS__)
#define MUST(call) INSIST((call) == GPUALLOC_OK, "%s", gpualloc_last_error())

/* Makes a library call under the sabotage, if any, that was planned for this operation. */
#define ATTEMPT(call) (arm(), disarm(call))
void arm(void);
gpualloc_status disarm(gpualloc_status status);

/* Whether the attempt succeeded. Only sabotage or lack of memory excuses a failure. */
bool succeeded(gpualloc_status status);

/* A stream that exists, on the device if that is not negative. */
shadow_stream *choose_stream(int device);

/* The handle, with the device current that it needs. */
gpualloc_stream handle_of(const shadow_stream *on);

/* Queues work that uses a range, and stays unfinished for as long as the simulated device allows. */
void use_late(const shadow_stream *on, const void *start, size_t size, uint64_t serial, bool on_device);

/* Checks that no earlier owner's work on a new block is unfinished: now, or when the stream gets here. */
void claim(const shadow_block *fresh, const shadow_stream *on);

/* Orders later work on the stream, or on the host where that is null, after all the block's work. */
void hand_over(shadow_block *used, shadow_stream *to);

void verify(shadow_block *used);
void forget_uses(void);

/* capture.c */
void capture_graph(void);
void launch_graph(void);
void destroy_graph(void);
void drop_graph(shadow_graph *gone);

/* operations.c */
shadow_block *allocate_block(shadow_stream *on, bool captured);
void allocate(void);
void release(void);
void write_pattern(void);
void copy_between(void);
void check_contents(void);
void resize(void);
void share_with_stream(void);
void misuse(void);
void churn(void);
bool free_on(shadow_block *used, shadow_stream *on);
