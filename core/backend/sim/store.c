/* Physical device memory. It is kept in chunks that cost nothing until written with mixed bytes, so a laptop
 * can play an 80 GiB card. */
#include "backend/sim/machine.h"

#include <stdlib.h>
#include <string.h>

#define CHUNK (16 * GA_KIB)

typedef struct chunk {
    char *bytes; /* or null, and then it is all `byte` if `uniform`, and noise if not */
    bool uniform;
    uint8_t byte;
} chunk;

struct sim_store {
    size_t references, size;
    int device;
    uint64_t noise_seed;
    chunk *chunks; /* null until the first write */
};

static size_t chunk_count(const sim_store *store) {
    return ga_pieces(store->size, CHUNK);
}

sim_store *sim_store_new(size_t size, int device) {
    sim_store *store = size <= sim.options.memory - sim.devices[device].used ? malloc(sizeof *store) : NULL;
    if (store) {
        *store = (sim_store){.references = 1, .size = size, .device = device, .noise_seed = ~sim.dice++};
        sim.devices[device].used += size;
    }
    return store;
}

sim_store *sim_store_retain(sim_store *store) {
    store->references++;
    return store;
}

void sim_store_release(sim_store *store) {
    if (--store->references)
        return;
    for (size_t i = 0; store->chunks && i < chunk_count(store); i++)
        free(store->chunks[i].bytes);
    sim.devices[store->device].used -= store->size;
    free(store->chunks);
    free(store);
}

size_t sim_store_size(const sim_store *store) {
    return store->size;
}

int sim_store_device(const sim_store *store) {
    return store->device;
}

void sim_store_read(const sim_store *store, size_t offset, char *out, size_t size) {
    for (size_t part; size; offset += part, out += part, size -= part) {
        part = ga_min(size, CHUNK - offset % CHUNK);
        chunk source = store->chunks ? store->chunks[offset / CHUNK] : (chunk){0};
        if (source.bytes)
            memcpy(out, source.bytes + offset % CHUNK, part);
        else if (source.uniform)
            memset(out, source.byte, part);
        else
            gpualloc_noise(out, part, store->noise_seed, offset);
    }
}

static bool write_in_chunk(sim_store *store, size_t offset, const char *in, uint8_t byte, size_t size) {
    chunk *target = &store->chunks[offset / CHUNK];
    if (!in && size == CHUNK) {
        free(target->bytes);
        *target = (chunk){.uniform = true, .byte = byte};
        return true;
    }
    if (!target->bytes) {
        char *bytes = malloc(CHUNK);
        if (!bytes)
            return false;
        if (size < CHUNK)
            sim_store_read(store, ga_round_down(offset, CHUNK), bytes, CHUNK);
        target->bytes = bytes;
    }
    if (in)
        memcpy(target->bytes + offset % CHUNK, in, size);
    else
        memset(target->bytes + offset % CHUNK, byte, size);
    return true;
}

/* Writes from `in`, or, where that is null, fills with `byte`. */
void sim_store_write(sim_store *store, size_t offset, const char *in, uint8_t byte, size_t size) {
    if (!store->chunks)
        store->chunks = calloc(chunk_count(store), sizeof(chunk));
    for (size_t done = 0, part; done < size; done += part) {
        part = ga_min(size - done, CHUNK - (offset + done) % CHUNK);
        if (!store->chunks || !write_in_chunk(store, offset + done, in ? in + done : NULL, byte, part))
            sim_violate("the host has too little memory to hold what the simulated device was given");
    }
}
