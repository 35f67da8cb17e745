// Tables of text, and the lines around them, in every output format. Writers append to `out`.
#pragma once

#include "base/json.h"
#include "base/text.h"

enum { REAL_DIGITS = 15 }; // of a number in JSON and CSV

typedef enum { FORMAT_TEXT, FORMAT_JSON, FORMAT_CSV, FORMAT_MARKDOWN, FORMAT_LATEX } Format;
typedef enum { ALIGN_LEFT, ALIGN_RIGHT } Alignment;

static inline bool format_is_for_programs(Format format) {
    return format == FORMAT_JSON || format == FORMAT_CSV;
}

typedef struct SheetColumn SheetColumn;

// A zeroed value is empty. Columns come into being as cells are put in them.
typedef struct {
    SheetColumn *columns;
    size_t column_count, capacity, rows;
    const char *group; // optional: a heading over the columns that are put while it is set
    bool shrinks;      // in LaTeX with graphicx, to the width of the line if it is wider
} Sheet;

void sheet_add_row(Sheet *sheet);
// Sets a cell of the last row. A column in which every cell is empty is not written.
void sheet_put(Sheet *sheet, const char *heading, Alignment alignment, const char *format, ...)
    PRINTF_LIKE(4);
// As text, Markdown or LaTeX (booktabs), with every cell escaped.
void sheet_write(const Sheet *sheet, Format format, Text *out);
void sheet_free(Sheet *sheet);

// A paragraph under a table, escaped like its cells.
void note_write(Text *out, Format format, const char *text_format, ...) PRINTF_LIKE(3);

// An array of flat objects as JSON Lines or as CSV, with a column for every key that any has.
void objects_write(const json_t *objects, Format format, Text *out);
// A value as people write it: 3, 0.7, padded, or a list with spaces between its items.
void value_write(Text *out, const json_t *value);
