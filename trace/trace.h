/* Reads a log in RMM's format, as people save it, in memory that follows its live blocks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct trace_event {
    uint64_t size;   /* of an allocation; 0 for a free */
    uint32_t block;  /* a number, unique among live blocks, and below the most that were ever live */
    uint32_t stream; /* 0 for the default stream; others count up as they appear */
} trace_event;

typedef struct trace_notes {
    uint64_t line;
    uint64_t failures;                 /* rows of requests that the logged program was refused */
    uint64_t stray_frees, stray_bytes; /* of blocks from before the log began */
    bool cut_short;                    /* the last row was incomplete */
    char problem[320];                 /* empty unless the file is damaged, at `line` */
} trace_notes;

typedef struct trace_reader trace_reader;

/* Null when the host is out of memory. The file stays the caller's. */
trace_reader *trace_open(FILE *file);

/* False at the end, or at a problem. */
bool trace_next(trace_reader *reader, trace_event *event);
const trace_notes *trace_notes_of(const trace_reader *reader);
void trace_close(trace_reader *reader);

#ifdef __cplusplus
}
#endif
