#include "base/io/csv.h"

#include <string.h>

// Splits one row, which may arrive in several lines where a quoted cell has line ends.
typedef struct {
    char delimiter;
    json_t *cells;
    Text cell;
    size_t kept; // the cell's length without the spaces at its end
    bool in_quotes;
} Splitting;

static void end_cell(Splitting *row) {
    if (json_array_size(row->cells) <= MAX_CSV_COLUMNS) {
        json_array_append_new(row->cells, json_stringn(text_string(&row->cell), row->kept));
    }
    text_clear(&row->cell);
    row->kept = 0;
}

static void split_line(Splitting *row, const Text *line) {
    for (const char *at = text_string(line), *end = at + line->length; at < end; at++) {
        if (*at == '"' && (row->in_quotes ? at[1] != '"' : row->cell.length == 0)) {
            row->in_quotes = !row->in_quotes;
        } else if (*at == row->delimiter && !row->in_quotes) {
            end_cell(row);
        } else if (*at != ' ' || row->in_quotes || row->cell.length > 0) {
            text_append_bytes(&row->cell, at, 1);
            if (*at != ' ' || row->in_quotes) row->kept = row->cell.length;
            if (*at == '"' && row->in_quotes) at++;
        }
    }
    if (!row->in_quotes) {
        end_cell(row);
        return;
    }
    text_append(&row->cell, "\n");
    row->kept = row->cell.length;
}

static json_t *row_object(const json_t *header, const json_t *cells) {
    json_t *row = json_object();
    for (size_t i = 0; i < json_array_size(header); i++) {
        json_t *cell = json_array_get(cells, i);
        if (json_string_length(cell) == 0) continue;
        json_object_set(row, json_string_value(json_array_get(header, i)), cell);
    }
    return row;
}

static bool try_header(Csv *csv, const Text *line, char delimiter, RecordTest *is_wanted) {
    Splitting split = {.delimiter = delimiter, .cells = json_array()};
    split_line(&split, line);
    text_free(&split.cell);
    json_t *sample = row_object(split.cells, split.cells);
    bool found = is_wanted(sample);
    json_decref(sample);
    if (found) *csv = (Csv){.header = json_incref(split.cells), .delimiter = delimiter};
    json_decref(split.cells);
    return found;
}

static bool check_header(const Csv *csv, Reader *reader, Error *err) {
    json_t *names = json_object();
    bool ok = json_array_size(csv->header) <= MAX_CSV_COLUMNS ||
              error_input(err, "more columns than the limit of %d", MAX_CSV_COLUMNS);
    for (size_t i = 0; ok && i < json_array_size(csv->header); i++) {
        const char *name = json_string_value(json_array_get(csv->header, i));
        ok = !*name || !json_object_get(names, name) ||
             error_input(err, "two columns are named \"%.60s\"", name);
        json_object_set(names, name, json_null());
    }
    json_decref(names);
    reader->failed = !ok;
    return ok || reader_blame(reader, err);
}

bool csv_find_header(Csv *csv, Reader *reader, RecordTest *is_wanted, Error *err) {
    for (int line = 0; line <= MAX_TITLE_ROWS && reader_text_line(reader, err); line++) {
        for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
            if (!try_header(csv, &reader->text, *delimiter, is_wanted)) continue;
            return check_header(csv, reader, err);
        }
    }
    return false;
}

// NULL at the end of the file, and for an error.
static json_t *read_cells(const Csv *csv, Reader *reader, Error *err) {
    if (!reader_text_line(reader, err)) return NULL;
    size_t first_line = reader->line, bytes = 0;
    Splitting split = {.delimiter = csv->delimiter, .cells = json_array()};
    do {
        split_line(&split, &reader->text);
        bytes += reader->text.length + 1;
    } while (split.in_quotes && bytes <= MAX_RECORD_BYTES && reader_text_line(reader, err));
    text_free(&split.cell);
    reader->line = first_line;
    if (!split.in_quotes) return split.cells;
    json_decref(split.cells);
    if (!reader->failed) {
        error_set(err, ERROR_INPUT, "%s:%zu: a quoted cell is not closed", reader->stream.name,
                  first_line);
    }
    reader->failed = true;
    return NULL;
}

static size_t used_cells(const json_t *cells) {
    size_t count = json_array_size(cells);
    while (count > 0 && json_string_length(json_array_get(cells, count - 1)) == 0) count--;
    return count;
}

bool csv_row(const Csv *csv, Reader *reader, json_t **row, Error *err) {
    *row = NULL;
    for (json_t *cells; !*row && (cells = read_cells(csv, reader, err)); json_decref(cells)) {
        size_t used = used_cells(cells), columns = json_array_size(csv->header);
        if (used > columns) {
            json_decref(cells);
            reader->failed = reader->can_go_on = true;
            error_set(err, ERROR_INPUT, "the row has %zu cells, and the header %zu", used, columns);
            return reader_blame(reader, err);
        }
        if (used > 0 && !json_equal(cells, csv->header)) *row = row_object(csv->header, cells);
    }
    return *row != NULL;
}

json_t *csv_columns(const Csv *csv) {
    return row_object(csv->header, csv->header);
}

void csv_free(Csv *csv) {
    json_decref(csv->header);
    *csv = (Csv){0};
}
