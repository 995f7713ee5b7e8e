/* A delimited text file as rows of fields, whatever saved it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>

enum { ROWS_LONGEST = 1 << 16, ROWS_MOST_FIELDS = 64 };

typedef struct text_field {
    const char *start;
    size_t length;
} text_field;

typedef struct row_reader {
    FILE *file;
    size_t line;
    bool unterminated;   /* the line ran into the end of the file */
    const char *problem; /* why there are no more lines, unless the file simply ended */
    size_t next, filled;
    bool at_end, after_return;
    char buffer[4 * ROWS_LONGEST];
} row_reader;

/* The next line, which lasts until the one after. It may end in LF, CRLF or CR. */
bool rows_next(row_reader *reader, text_field *line);

/* Gives fields without their quotes and surrounding blanks, and their number: 0 for a quote left open. */
size_t rows_split(text_field line, char delimiter, text_field fields[ROWS_MOST_FIELDS]);
