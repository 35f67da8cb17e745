#include "sim/diagnose/observed_file.h"

#include "base/file.h"
#include "base/io/reader.h"

#include <ctype.h>

static bool read_store(Observed *observed, const char *path, const Filter *where, Error *err) {
    Results results = {0};
    Record record = {0};
    bool ok = results_load(&results, path, (BuildChoice){0}, err) &&
              (!where->count || results_filter(&results, where, err));
    if (ok && results.count != 1) {
        ok = error_input(err, "%s: %zu runs, where one is needed; choose it with --where", path,
                         results.count);
    }
    ok = ok && run_read(&results.items[0].run, &record, err) &&
         (observed_add_run(observed, &record, err) || error_prefix(err, "%s", path));
    record_free(&record);
    results_free(&results);
    return ok;
}

// Log lines may start with a bracket too, as in "[2025-01-01 12:00:00 TP0]".
static bool starts_like_json(Reader *reader) {
    int first = reader_skip_space(reader);
    if (first != '[') return first == '{';
    const char *next = reader->stream.next + 1;
    while (next < reader->stream.end && isspace((unsigned char)*next)) next++;
    return next < reader->stream.end && *next == '{';
}

static bool read_records(Observed *observed, Reader *reader, Error *err) {
    for (json_t *record = NULL; reader_json(reader, &record, err);) {
        bool ok = observed_add_json(observed, record, reader->line, err);
        json_decref(record);
        if (!ok) return reader_blame(reader, err);
    }
    return !reader->failed;
}

static bool read_lines(Observed *observed, Reader *reader, Error *err) {
    LogParser *parser = log_parser_new();
    bool ok = true;
    while (ok && reader_line(reader, err)) {
        ok = log_parser_add(parser, text_string(&reader->text), err) || reader_blame(reader, err);
    }
    ok = ok && !reader->failed &&
         (log_parser_finish(parser, observed, err) || error_prefix(err, "%s", reader->stream.name));
    log_parser_free(parser);
    return ok;
}

static bool read_file(Observed *observed, const char *path, Error *err) {
    Reader reader = {0};
    bool ok = reader_open(&reader, path, err) &&
              (starts_like_json(&reader) ? read_records : read_lines)(observed, &reader, err);
    reader_close(&reader);
    return ok;
}

bool observed_read(Observed *observed, const char *path, const Filter *where, Error *err) {
    bool is_store = folder_exists(path) || string_ends_with(path, ".h5");
    if (!is_store && where->count) return error_input(err, "%s: --where needs a store", path);
    return (is_store ? read_store(observed, path, where, err) : read_file(observed, path, err)) &&
           (observed_finish(observed, err) || error_prefix(err, "%s", path));
}
