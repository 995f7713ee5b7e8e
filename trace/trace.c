#include "trace.h"

#include "numbering.h"
#include "rows.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { ACTION, POINTER, SIZE, STREAM, COLUMNS, ABSENT = ROWS_MOST_FIELDS };
enum { LONGEST_TITLE = 100, MOST_STREAMS = 1 << 16 };

static const char *const column_names[COLUMNS] = {"Action", "Pointer", "Size", "Stream"};

typedef struct layout {
    char delimiter; /* 0 until the header has been found */
    size_t fields, at[COLUMNS];
} layout;

struct trace_reader {
    trace_notes notes;
    layout columns;
    numbering blocks, streams;
    row_reader rows;
};

__attribute__((format(printf, 2, 3))) static bool complain(trace_reader *reader, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reader->notes.problem, sizeof reader->notes.problem, format, arguments);
    va_end(arguments);
    for (char *at = reader->notes.problem; *at; at++)
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    return false;
}

static bool is_word(text_field field, const char *word) {
    return field.length == strlen(word) &&
           (!memcmp(field.start, word, field.length) || !strncasecmp(field.start, word, field.length));
}

static int shown(text_field field) {
    return field.length < 40 ? (int)field.length : 40;
}

/* A header names at least the first three columns. Returns whether the line is one, sound or not. */
static bool read_header(trace_reader *reader, text_field line) {
    for (const char *delimiter = ",;\t"; *delimiter; delimiter++) {
        text_field fields[ROWS_MOST_FIELDS];
        layout found = {*delimiter, rows_split(line, *delimiter, fields), {ABSENT, ABSENT, ABSENT, ABSENT}};
        size_t named = 0;
        const char *twice = NULL;
        for (size_t field = 0; field < found.fields; field++) {
            for (size_t column = 0; column < COLUMNS; column++) {
                if (is_word(fields[field], column_names[column])) {
                    twice = found.at[column] == ABSENT ? twice : column_names[column];
                    found.at[column] = field;
                    named++;
                }
            }
        }
        if (named < 3)
            continue;
        for (size_t column = 0; column < STREAM; column++)
            if (found.at[column] == ABSENT)
                return !complain(reader, "the header has no %s column", column_names[column]);
        if (twice)
            return !complain(reader, "the header has two %s columns", twice);
        while (!fields[found.fields - 1].length)
            found.fields--;
        reader->columns = found;
        return true;
    }
    return false;
}

static bool read_hexadecimal(text_field field, uint64_t *value) {
    size_t first = field.length > 2 && field.start[0] == '0' && (field.start[1] | ' ') == 'x' ? 2 : 0;
    bool valid = field.length && field.length - first <= 16;
    uint64_t sum = 0;
    for (size_t i = first; i < field.length; i++) {
        unsigned character = (unsigned char)field.start[i];
        valid &= (character - '0' < 10) | ((character | ' ') - 'a' < 6);
        sum = sum << 4 | ((character & 15) + 9 * (character >> 6));
    }
    *value = valid ? sum : 0;
    return valid || is_word(field, "(nil)") || is_word(field, "nullptr");
}

static bool read_decimal(text_field field, uint64_t *value) {
    bool valid = field.length;
    *value = 0;
    for (size_t i = 0; i < field.length && valid; i++) {
        unsigned digit = (unsigned)field.start[i] - '0';
        valid = digit < 10 && !__builtin_mul_overflow(*value, 10, value) &&
                !__builtin_add_overflow(*value, digit, value);
    }
    return valid;
}

static bool bad_field(trace_reader *reader, size_t column, text_field field, const char *expected) {
    bool rounded = memmem(field.start, field.length, "E+", 2) || memmem(field.start, field.length, "e+", 2);
    return complain(reader, "the %s, '%.*s', is not %s%s", column_names[column], shown(field), field.start,
                    expected, rounded ? ": a spreadsheet has rounded it" : "");
}

typedef struct row {
    enum { NOTHING, ALLOCATE, FREE, FAILURE } action;
    uint64_t pointer, size, stream;
} row;

static bool read_row(trace_reader *reader, text_field line, row *read) {
    const layout *columns = &reader->columns;
    text_field fields[ROWS_MOST_FIELDS];
    size_t count = rows_split(line, columns->delimiter, fields), filled = count;
    *read = (row){NOTHING};
    if (!count)
        return complain(reader, "a quote is never closed");
    while (filled && !fields[filled - 1].length)
        filled--;
    if (!filled)
        return true;
    if (count < columns->fields || filled > columns->fields)
        return complain(reader, "the row has %zu fields and the header %zu", count, columns->fields);
    text_field action = fields[columns->at[ACTION]], pointer = fields[columns->at[POINTER]],
               size = fields[columns->at[SIZE]];
    read->action = is_word(action, "allocate")           ? ALLOCATE
                   : is_word(action, "free")             ? FREE
                   : is_word(action, "allocate failure") ? FAILURE
                                                         : NOTHING;
    if (!read->action)
        return bad_field(reader, ACTION, action, "allocate, free or allocate failure");
    if (read->action == FAILURE)
        return true;
    if (!read_hexadecimal(pointer, &read->pointer))
        return bad_field(reader, POINTER, pointer, "a hexadecimal address");
    if (!read_decimal(size, &read->size))
        return bad_field(reader, SIZE, size, "a whole number of bytes");
    if (columns->at[STREAM] != ABSENT && !read_hexadecimal(fields[columns->at[STREAM]], &read->stream))
        return bad_field(reader, STREAM, fields[columns->at[STREAM]], "a hexadecimal handle");
    return true;
}

/* False for a row that is no event. */
static bool make_event(trace_reader *reader, const row *read, trace_event *event) {
    bool is_new;
    *event = (trace_event){read->action == ALLOCATE ? read->size : 0};
    reader->notes.failures += read->action == FAILURE;
    if (read->action == ALLOCATE && read->size && !read->pointer)
        return complain(reader, "an allocation of %zu bytes has a null Pointer", read->size);
    if (!read->pointer || (read->action == ALLOCATE && !read->size))
        return false;
    if (read->stream > 1) {
        if (!numbering_add(&reader->streams, read->stream, &event->stream, &is_new) ||
            event->stream >= MOST_STREAMS)
            return complain(reader, "the log has more than %d streams", MOST_STREAMS);
        event->stream++;
    }
    if (read->action == FREE) {
        bool known = numbering_remove(&reader->blocks, read->pointer, &event->block);
        reader->notes.stray_frees += !known && read->size;
        reader->notes.stray_bytes += known ? 0 : read->size;
        return known;
    }
    if (!numbering_add(&reader->blocks, read->pointer, &event->block, &is_new))
        return complain(reader, "the host has too little memory for this many live blocks");
    return is_new || complain(reader,
                              "%#zx is allocated again with no free between: rows are missing or out of "
                              "order, or logs were joined",
                              read->pointer);
}

bool trace_next(trace_reader *reader, trace_event *event) {
    trace_notes *notes = &reader->notes;
    text_field line;
    while (!*notes->problem && rows_next(&reader->rows, &line)) {
        row read;
        notes->line = reader->rows.line;
        if (!reader->columns.delimiter) {
            if (!read_header(reader, line) && notes->line > LONGEST_TITLE)
                break;
        } else if (read_row(reader, line, &read)) {
            if (make_event(reader, &read, event))
                return true;
        } else if (reader->rows.unterminated) {
            notes->cut_short = true;
            *notes->problem = 0;
        } else {
            /* A log that was rotated and put together again repeats its header. */
            trace_notes complaint = *notes;
            *notes->problem = 0;
            if (!read_header(reader, line))
                *notes = complaint;
        }
    }
    if (reader->rows.problem) {
        notes->line = reader->rows.line;
        complain(reader, "%s", reader->rows.problem);
    } else if (!reader->columns.delimiter && !*notes->problem) {
        notes->line = 1;
        complain(reader, "%s: a log starts with Thread,Time,Action,Pointer,Size,Stream",
                 reader->rows.line ? "there is no header" : "the file is empty");
    }
    return false;
}

trace_reader *trace_open(FILE *file) {
    trace_reader *reader = calloc(1, sizeof *reader);
    if (reader)
        reader->rows.file = file;
    return reader;
}

const trace_notes *trace_notes_of(const trace_reader *reader) {
    return &reader->notes;
}

void trace_close(trace_reader *reader) {
    if (reader) {
        numbering_free(&reader->blocks);
        numbering_free(&reader->streams);
    }
    free(reader);
}
