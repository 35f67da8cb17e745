// Production traces that give only each request's arrival and lengths.
#include "base/io/cells.h"
#include "traces/import/importer.h"

#include <math.h>

typedef struct {
    const char *prompt, *output, *category;
    double unit_ns; // of a timestamp that is a number
} Columns;

static const Columns azure = {"ContextTokens", "GeneratedTokens", NULL, 1e9};
static const Columns burstgpt = {"Request tokens", "Response tokens", "Log Type", 1e9};
static const Columns mooncake = {"input_length", "output_length", NULL, 1e6};

#define NO_TIME INT64_MIN

typedef struct {
    Place place;
    int64_t ns;
    int prompt_length, length;
} Arrival;

static bool has_columns(const json_t *record, const Columns *columns) {
    return column_value(record, columns->prompt) && column_value(record, columns->output);
}

static bool read_arrival(Import *import, const json_t *record, const Columns *columns,
                         Arrival *arrival, Error *err) {
    const char *names[] = {columns->prompt, columns->output, "timestamp"};
    CsvCell cells[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        cells[i] =
            (CsvCell){names[i], column_value(record, names[i]), import->csv_delimiter, false};
    }
    Trace trace = trace_empty();
    int prompt = 0, output = 0;
    bool ok = cell_count(&cells[0], &prompt, err) && cell_count(&cells[1], &output, err) &&
              (!cells[2].value || cell_time(&cells[2], columns->unit_ns, &arrival->ns, err)) &&
              trace_set_lengths(&trace, prompt, output, err) &&
              (output > 0 || error_input(err, "the output is empty"));
    import->ambiguous = cells[0].ambiguous || cells[1].ambiguous || cells[2].ambiguous;
    arrival->prompt_length = trace.prompt_length;
    arrival->length = trace.length;
    return ok;
}

static bool keep(Import *import, const json_t *record, const Columns *columns, Error *err) {
    Arrival arrival = {.place = import->place, .ns = NO_TIME};
    if (!read_arrival(import, record, columns, &arrival, err)) return false;
    if (arrival.ns != NO_TIME && arrival.ns < import->earliest_ns) import->earliest_ns = arrival.ns;
    const char *category =
        columns->category ? json_string_value(column_value(record, columns->category)) : NULL;
    return spool_add(&import->arrivals, &arrival, sizeof arrival, category ? category : "", err);
}

static bool write_arrival(Import *import, const Arrival *arrival, const char *category,
                          Error *err) {
    import->place = arrival->place;
    if (arrival->ns == NO_TIME && import->earliest_ns != INT64_MAX) {
        error_set(err, ERROR_INPUT, "timestamp is missing");
        return import_skip(import, err);
    }
    Trace trace = trace_empty();
    trace.id = string_format("%zu", arrival->place.number);
    // Record numbers are distinct, so only the ids of other formats could collide with them.
    if (import->ids.bits) trace_name(&trace, trace.id, 0, &import->ids);
    trace.category = string_copy(category);
    trace.prompt_length = arrival->prompt_length;
    trace.length = arrival->length;
    if (arrival->ns != NO_TIME) trace.arrival_s = (double)(arrival->ns - import->earliest_ns) / 1e9;
    bool ok = import_write(import, &trace, err);
    trace_free(&trace);
    return ok;
}

bool arrivals_finish(Import *import, Error *err) {
    Text category = {0};
    bool ok = true;
    for (int64_t offset = 0; ok && offset < import->arrivals.size;) {
        Arrival arrival;
        ok = spool_read(&import->arrivals, &offset, &arrival, sizeof arrival, &category, err) &&
             write_arrival(import, &arrival, category.data, err);
    }
    text_free(&category);
    return ok;
}

#define LENGTHS_IMPORTER(columns, text)                                                            \
    static bool is_##columns(const json_t *record) {                                               \
        return has_columns(record, &(columns));                                                    \
    }                                                                                              \
    static bool keep_##columns(Import *import, const LoggedExchange *exchange, Error *err) {       \
        return keep(import, exchange->record, &(columns), err);                                    \
    }                                                                                              \
    const Importer columns##_importer = {.name = #columns,                                         \
                                         .summary = (text),                                        \
                                         .recognises = is_##columns,                               \
                                         .convert = keep_##columns}

LENGTHS_IMPORTER(azure, "lengths: TIMESTAMP, ContextTokens, GeneratedTokens");
LENGTHS_IMPORTER(burstgpt, "lengths: Timestamp, Request tokens, Response tokens");
LENGTHS_IMPORTER(mooncake, "lengths: timestamp, input_length, output_length");
