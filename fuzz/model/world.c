/* What the model checks: that queued work never meets a later owner, and that data survives. */
#include "world.h"

#include "backend/faults.h"

#include <xxhash.h>

world the;

void arm(void) {
    ga_tripwire *wire = the.sabotage == DRIVER_FAILS ? &ga_driver_tripwire : &ga_host_tripwire;
    if (the.sabotage) {
        wire->from = wire->calls + the.sabotage_after;
        wire->until = wire->from + the.sabotage_length;
    }
}

gpualloc_status disarm(gpualloc_status status) {
    ga_driver_tripwire.until = ga_host_tripwire.until = 0;
    if (status)
        SAY("    %s: %s", gpualloc_status_name(status), gpualloc_last_error());
    return status;
}

bool succeeded(gpualloc_status status) {
    INSIST(!status || status == GPUALLOC_OUT_OF_MEMORY || (the.sabotage && status == GPUALLOC_DRIVER_ERROR),
           "%s", gpualloc_last_error());
    return !status;
}

shadow_stream *choose_stream(int device) {
    shadow_stream *chosen = &the.streams[CHOOSE(STREAMS)];
    return chosen->exists && (device < 0 || chosen->device == device) ? chosen
                                                                      : &the.streams[device > 0 ? 2 : 0];
}

gpualloc_stream handle_of(const shadow_stream *on) {
    if (ga_stream_is_implicit(on->handle))
        ga_sim_set_device(on->device);
    return on->handle;
}

typedef struct use {
    struct use *next;
    uintptr_t start, end;
    uint64_t serial;
    bool on_device, done;
} use;

static use *uses;

static use *new_use(const void *start, size_t size, uint64_t serial) {
    use *made = calloc(1, sizeof *made);
    INSIST(made, "out of memory");
    *made = (use){.start = (uintptr_t)start, .end = (uintptr_t)start + size, .serial = serial};
    return made;
}

void forget_uses(void) {
    for (use **link = &uses, *each; (each = *link);) {
        if (each->done) {
            *link = each->next;
            free(each);
        } else {
            link = &each->next;
        }
    }
}

/* Touching every page shows one that was unmapped, or not opened to this device. */
static void run_use(void *argument) {
    use *running = argument;
    uint8_t byte;
    for (uintptr_t at = running->start; running->on_device && at < running->end;
         at = ga_round_up(at + 1, 2 * GA_MIB))
        ga_sim_load(&byte, (void *)at, 1);
    running->done = true;
}

void use_late(const shadow_stream *on, const void *start, size_t size, uint64_t serial, bool on_device) {
    use *queued = new_use(start, size, serial);
    queued->on_device = on_device;
    queued->next = uses;
    uses = queued;
    if (CHOOSE(4))
        ga_sim_gate(handle_of(on), NULL);
    ga_sim_launch(handle_of(on), run_use, queued);
}

static void run_claim(void *argument) {
    use *fresh = argument;
    for (const use *old = uses; old; old = old->next)
        INSIST(old->done || old->serial >= fresh->serial || old->end <= fresh->start ||
                   fresh->end <= old->start,
               "block %zu was used while work on block %zu, which had its memory, was pending", fresh->serial,
               old->serial);
    free(fresh);
}

void claim(const shadow_block *fresh, const shadow_stream *on) {
    use *claimed = new_use(fresh->start, fresh->size, fresh->serial);
    if (on)
        ga_sim_launch(handle_of(on), run_claim, claimed);
    else
        run_claim(claimed);
}

void hand_over(shadow_block *used, shadow_stream *to) {
    for (int device = 0; used->adrift && device < the.devices; device++)
        ga_sim_synchronize_device(device);
    used->adrift = false;
    shadow_stream *from = used->busy_on;
    bool clash = from && to && ga_stream_is_implicit(from->handle) && ga_stream_is_implicit(to->handle) &&
                 from->device != to->device;
    if (from && (!to || clash))
        MUST(gpualloc_stream_synchronize(handle_of(from)));
    else if (from && from != to)
        MUST(gpualloc_stream_wait(handle_of(to), handle_of(from)));
    used->busy_on = to;
}

static void verify_window(const shadow_block *used, size_t offset, size_t size) {
    uint64_t hash;
    MUST(gpualloc_hash(used->start + offset, size, used->serial, &hash));
    INSIST(hash == XXH3_64bits_withSeed(used->shadow, size, used->serial),
           "block %zu is damaged within %zu bytes of %zu", used->serial, size, offset);
}

void verify(shadow_block *used) {
    enum { WINDOW = 300 };
    hand_over(used, NULL);
    if (!used->known)
        return;
    verify_window(used, 0, used->size <= SHADOWED ? used->size : WINDOW);
    if (used->size > SHADOWED) {
        verify_window(used, used->size - WINDOW, WINDOW);
        verify_window(used, CHOOSE(used->size - WINDOW), WINDOW);
    }
}
