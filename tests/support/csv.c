#include "tests/support/csv.h"

#include "analysis/report/filter.h"
#include "base/file.h"
#include "tests/support/scratch.h"

static json_t *parsed; // keeps every result reachable

const char *read_whole(const char *path) {
    Text text = {0};
    Error err = {0};
    assert_ok(file_read(path, SIZE_MAX, &text, &err), err);
    return keep_until_exit(text_take(&text));
}

// Returns the comma, newline or NUL after the cell.
static const char *read_cell(const char *at, Text *cell) {
    text_clear(cell);
    for (bool quoted = false; *at && (quoted || !strchr(",\n", *at)); at++) {
        if (*at == '"' && !(quoted && at[1] == '"')) {
            quoted = !quoted;
        } else {
            at += *at == '"';
            text_append_bytes(cell, at, 1);
        }
    }
    return at;
}

static const char *read_line(const char *at, json_t *cells) {
    Text cell = {0};
    do {
        at = read_cell(at, &cell);
        char *end = NULL;
        double number = strtod(text_string(&cell), &end);
        json_t *value = *end ? NULL : json_real(number);
        if (!value) value = json_string(text_string(&cell));
        json_array_append_new(cells, value);
        if (cell.length == 0) json_array_set_new(cells, json_array_size(cells) - 1, json_null());
        cr_assert(*at, "the last line has no end");
    } while (*at++ == ',');
    text_free(&cell);
    return at;
}

const json_t *parse_csv(const char *text) {
    json_t *rows = json_array(), *heading = json_array(), *cells = json_array();
    for (text = read_line(text, heading); *text; json_array_clear(cells)) {
        text = read_line(text, cells);
        cr_assert_eq(json_array_size(cells), json_array_size(heading));
        json_t *row = json_object();
        for (size_t i = 0; i < json_array_size(cells); i++) {
            json_t *cell = json_array_get(cells, i);
            if (!json_is_null(cell))
                json_object_set(row, json_string_value(json_array_get(heading, i)), cell);
        }
        json_array_append_new(rows, row);
    }
    json_decref(heading);
    json_decref(cells);
    if (!parsed) parsed = json_array();
    json_array_append_new(parsed, rows);
    return rows;
}

const json_t *find_row(const json_t *rows, const char *conditions) {
    Filter filter = {0};
    Error err = {0};
    assert_ok(filter_add(&filter, conditions, &err), err);
    const json_t *found = NULL;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (!filter_accepts(&filter, json_array_get(rows, i))) continue;
        cr_assert_null(found, "several rows have %s", conditions);
        found = json_array_get(rows, i);
    }
    filter_free(&filter);
    cr_assert_not_null(found, "no row has %s", conditions);
    return found;
}
