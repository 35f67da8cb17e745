#include "analysis/export/export.h"

#include "analysis/stats/summary.h"
#include "base/io/escape.h"
#include "base/io/sheet.h"

#include <math.h>

// A table with a `trace` column gets these from the table of traces.
static const char *const trace_names[][2] = {{"id", "trace_id"}, {"category", "category"}};

static void append_field(Text *line, const char *text) {
    text_append(line, ",");
    escape_for_csv(line, text);
}

static void append_value(Text *line, const json_t *value) {
    Text text = {0};
    value_write(&text, value);
    append_field(line, text_string(&text));
    text_free(&text);
}

// Empty for NaN, and where the run lacks the column.
static void append_cell(Text *line, const Column *column, size_t row) {
    if (column && column->type == COLUMN_TEXT) {
        append_field(line, column->texts[row] ? column->texts[row] : "");
    } else if (isfinite(column_number(column, row))) {
        text_printf(line, ",%.*g", REAL_DIGITS, column_number(column, row));
    } else {
        text_append(line, ",");
    }
}

// Other tables refer to a row of these by its number.
static const char *row_number_heading(const char *table) {
    static const char *const numbered[][2] = {
        {"rounds", "round"}, {"steps", "step"}, {"traces", "trace"}};
    for (size_t i = 0; i < COUNT_OF(numbered); i++) {
        if (string_equals(table, numbered[i][0])) return numbered[i][1];
    }
    return "row";
}

static void write_heading(const Export *export, const char *table, json_t *columns, FILE *file) {
    Text line = {0};
    const char *name;
    json_t *unused;
    text_append(&line, TABLE_START);
    json_object_foreach(export->fields, name, unused) {
        char *heading = string_format("%s%s", json_object_get(columns, name) ? "run_" : "", name);
        append_field(&line, heading);
        free(heading);
    }
    append_field(&line, row_number_heading(table));
    json_object_foreach(columns, name, unused) append_field(&line, name);
    for (size_t i = 0; json_object_get(columns, "trace") && i < COUNT_OF(trace_names); i++)
        append_field(&line, trace_names[i][1]);
    fprintf(file, "%s\n", text_string(&line));
    text_free(&line);
}

// What starts each of the run's lines.
static char *run_fields(const Export *export, const Exported *item) {
    Text line = {0};
    const char *name;
    json_t *unused;
    escape_for_csv(&line, json_text_or(item->run->identity, "id", ""));
    append_value(&line, json_object_get(item->run->identity, "repeat"));
    append_value(&line, json_object_get(item->result->row, "labels"));
    json_object_foreach(export->fields, name, unused)
        append_value(&line, json_object_get(item->result->row, name));
    return text_take(&line);
}

static void append_trace_names(Text *line, const Table *traces, double trace) {
    bool known = traces && trace >= 0 && trace < (double)traces->rows;
    for (size_t i = 0; i < COUNT_OF(trace_names); i++) {
        append_cell(line, known ? table_column(traces, trace_names[i][0]) : NULL,
                    known ? (size_t)trace : 0);
    }
}

static void write_rows(const Record *record, const Table *table, json_t *names, const char *start,
                       FILE *file) {
    const Column **columns = NEW(const Column *, json_object_size(names));
    const Column *trace = table_column(table, "trace");
    size_t count = 0;
    const char *name;
    json_t *unused;
    json_object_foreach(names, name, unused) columns[count++] = table_column(table, name);
    Text line = {0};
    for (size_t row = 0; row < table->rows && !ferror(file); row++) {
        text_clear(&line);
        for (size_t i = 0; i < count; i++) append_cell(&line, columns[i], row);
        if (json_object_get(names, "trace"))
            append_trace_names(&line, record_table(record, "traces"), column_number(trace, row));
        fprintf(file, "%s,%zu%s\n", start, row, text_string(&line));
    }
    text_free(&line);
    free(columns);
}

bool export_table(const Export *export, const char *name, FILE *file, Error *err) {
    json_t *columns = json_object_get(export->columns, name);
    write_heading(export, name, columns, file);
    bool ok = true;
    for (size_t i = 0; ok && i < export->count; i++) {
        Record record;
        ok = run_read(export->items[i].run, &record, err);
        const Table *table = ok ? record_table(&record, name) : NULL;
        char *start = run_fields(export, &export->items[i]);
        if (table) write_rows(&record, table, columns, start, file);
        free(start);
        record_free(&record);
    }
    return ok;
}
