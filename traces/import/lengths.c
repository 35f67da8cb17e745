// Production traces that give only each request's arrival and lengths.
#include "base/io/cells.h"
#include "traces/import/importer.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *prompt, *output, *category;
    const char *marks[2]; // further columns, which tell it from a relative
    double unit_ns;       // of a timestamp that is a number
    int hash_block_size;  // 0 where it has no hash_ids
} Columns;

static const Columns azure = {
    .prompt = "ContextTokens", .output = "GeneratedTokens", .unit_ns = 1e9};
static const Columns burstgpt = {.prompt = "Request tokens",
                                 .output = "Response tokens",
                                 .category = "Log Type",
                                 .unit_ns = 1e9};
static const Columns bailian = {.prompt = "input_length",
                                .output = "output_length",
                                .category = "type",
                                .marks = {"chat_id", "parent_chat_id"},
                                .unit_ns = 1e9,
                                .hash_block_size = 16};
static const Columns mooncake = {
    .prompt = "input_length", .output = "output_length", .unit_ns = 1e6, .hash_block_size = 512};

#define NO_TIME INT64_MIN

typedef struct {
    Place place;
    int64_t ns;
    int prompt_length, length, hash_block_size;
} Arrival;

static bool has_columns(const json_t *record, const Columns *columns) {
    return column_value(record, columns->prompt) && column_value(record, columns->output) &&
           (!columns->marks[0] || column_value(record, columns->marks[0]) ||
            column_value(record, columns->marks[1]));
}

// Mooncake's columns are in many files, whose timestamps may be in any unit.
static bool choose_unit(Import *import, const json_t *record, const Columns *columns, double *ns,
                        Error *err) {
    *ns = import->options->time_unit_ns;
    if (*ns > 0) return true;
    *ns = columns->unit_ns;
    const json_t *time = column_value(record, "timestamp");
    const char *text = json_string_value(time);
    if (!time || (text && strchr(text, ':'))) return true;
    import->report->assumed_unit += columns == &mooncake && !column_value(record, "hash_ids");
    import->ambiguous = columns->marks[0] && !column_value(record, columns->marks[0]);
    return !import->ambiguous ||
           error_input(err, "the fields leave the unit of timestamp in doubt; give --time-unit");
}

// Any value serves as an id, and one that does not fit is hashed.
static json_t *read_hash_ids(const json_t *record) {
    const json_t *cell = column_value(record, "hash_ids");
    json_t *given = json_is_string(cell) ? json_loads(json_string_value(cell), 0, NULL)
                                         : json_incref((json_t *)cell);
    json_t *ids = json_array(), *id;
    size_t index;
    json_array_foreach(given, index, id) {
        int value;
        Error unused;
        if (!cell_count(&(CsvCell){.name = "", .value = id}, &value, &unused)) {
            char *text = json_dumps(id, JSON_ENCODE_ANY);
            value = text ? (int)(hash_bytes(text, strlen(text)) & INT32_MAX) : 0;
            free(text);
        }
        json_array_append_new(ids, json_integer(value));
    }
    json_decref(given);
    return ids;
}

static void keep_blocks(Import *import, const json_t *record, Arrival *arrival, json_t *extras) {
    json_t *ids = read_hash_ids(record);
    int count = (int)json_array_size(ids), size = arrival->hash_block_size;
    import->report->odd_blocks += count > 0 && count != arrival->prompt_length / size &&
                                  count != (arrival->prompt_length + size - 1) / size;
    json_object_set_new(extras, "hash_ids", ids);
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
    double unit_ns;
    if (!choose_unit(import, record, columns, &unit_ns, err)) return false;
    bool ok = cell_count(&cells[0], &prompt, err) && cell_count(&cells[1], &output, err) &&
              (!cells[2].value || cell_time(&cells[2], unit_ns, &arrival->ns, err)) &&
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
    json_t *extras = json_object();
    if (columns->category) {
        json_put_text(extras, "category",
                      json_string_value(column_value(record, columns->category)));
    }
    int given_size = import->options->hash_block_size;
    arrival.hash_block_size = given_size ? given_size : columns->hash_block_size;
    if (arrival.hash_block_size) keep_blocks(import, record, &arrival, extras);
    bool ok = spool_add(&import->arrivals, &arrival, sizeof arrival, extras, err);
    json_decref(extras);
    return ok;
}

static bool write_arrival(Import *import, const Arrival *arrival, const json_t *extras,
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
    trace.category = string_copy(json_text_or(extras, "category", ""));
    trace.prompt_length = arrival->prompt_length;
    trace.length = arrival->length;
    if (arrival->ns != NO_TIME) trace.arrival_s = (double)(arrival->ns - import->earliest_ns) / 1e9;
    IntList ids = {0};
    bool ok = field_ints(extras, "hash_ids", &ids, err);
    trace.hash_ids = ids.items;
    trace.hash_count = (int)ids.count;
    trace.hash_block_size = arrival->hash_block_size;
    ok = (ok && import_write(import, &trace, err)) || import_skip(import, err);
    trace_free(&trace);
    return ok;
}

bool arrivals_finish(Import *import, Error *err) {
    bool ok = true;
    for (int64_t offset = 0; ok && offset < import->arrivals.size;) {
        Arrival arrival;
        json_t *extras = spool_read(&import->arrivals, &offset, &arrival, sizeof arrival, err);
        ok = extras && write_arrival(import, &arrival, extras, err);
        json_decref(extras);
    }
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
                                         .reads_cells = true,                                      \
                                         .convert = keep_##columns}

LENGTHS_IMPORTER(azure, "lengths: TIMESTAMP, ContextTokens, GeneratedTokens");
LENGTHS_IMPORTER(burstgpt, "lengths: Timestamp, Request tokens, Response tokens");
LENGTHS_IMPORTER(bailian, "lengths: chat_id, timestamp, input_length, output_length");
LENGTHS_IMPORTER(mooncake, "lengths: timestamp, input_length, output_length");
