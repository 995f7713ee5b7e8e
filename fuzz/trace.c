/* Fuzzes the trace reader: its events must make sense, and must not depend on how lines end. */
#include "trace.h"
#include "input.h"

#include <string.h>
#include <xxhash.h>

static uint64_t digest_of(char *text, size_t size, bool narrate) {
    FILE *file = fmemopen(text, size, "r");
    trace_reader *reader = trace_open(file);
    bool *live = calloc(size, sizeof *live);
    uint64_t digest = 0;
    INSIST(file && reader && live, "out of memory");
    for (trace_event event; trace_next(reader, &event);) {
        if (narrate)
            fprintf(stderr, "block %u: %zu bytes on stream %u\n", event.block, event.size, event.stream);
        INSIST(event.block < size && event.stream < size, "a number is not dense");
        INSIST(live[event.block] == !event.size, "block %u is live twice, or freed twice", event.block);
        live[event.block] = event.size;
        digest = XXH3_64bits_withSeed(&event, sizeof event, digest);
    }
    const trace_notes *notes = trace_notes_of(reader);
    INSIST(!*notes->problem || notes->line, "a problem has no line");
    digest += notes->stray_frees + notes->failures;
    free(live);
    trace_close(reader);
    fclose(file);
    return digest;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = malloc(size + 1);
    INSIST(text, "out of memory");
    memcpy(text, data, size);
    uint64_t digest = size ? digest_of(text, size, narration_wanted()) : 0;
    if (size && !memchr(text, '\r', size)) {
        for (size_t i = 0; i < size; i++)
            text[i] = (char)(text[i] == '\n' ? '\r' : text[i]);
        INSIST(digest_of(text, size, false) == digest, "the ends of lines changed the events");
    }
    free(text);
    return 0;
}
