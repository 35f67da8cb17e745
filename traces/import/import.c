#include "traces/import/importer.h"

#include "base/overwrite.h"

#include <ctype.h>
#include <string.h>

static const char *file_name(const Import *import) {
    const char *path = import->options->paths[import->place.file];
    return string_equals(path, "-") ? "standard input" : path;
}

// Reasons that differ only in a number, or in the value that they quote, are of one kind.
static char *kind_of(const char *reason) {
    const char *value = strstr(reason, ", not ");
    const char *end = reason + strcspn(reason, "\":");
    Text kind = {0};
    for (; reason < end && reason != value; reason++) {
        if (!isdigit((unsigned char)*reason)) text_append_bytes(&kind, reason, 1);
    }
    return text_take(&kind);
}

static void count_skip(Import *import, const char *reason) {
    ImportReport *report = import->report;
    char *kind = kind_of(reason);
    size_t i = 0;
    while (i < report->skip_count && !string_equals(report->skips[i].kind, kind)) i++;
    if (i == report->skip_count && i < MAX_SKIP_REASONS) {
        report->skips[report->skip_count++] =
            (Skip){.kind = string_copy(kind),
                   .reason = string_copy(i + 1 < MAX_SKIP_REASONS ? reason : "other reasons"),
                   .place = string_format("%s:%zu", file_name(import), import->place.line)};
    }
    report->skips[i < MAX_SKIP_REASONS ? i : i - 1].count++;
    report->skipped++;
    free(kind);
}

bool import_skip(Import *import, Error *err) {
    if (err->kind == ERROR_RUN || import->stopped) return false;
    if (import->ambiguous || import->options->strict || import->options->codec->broken) {
        return error_prefix(err, "%s:%zu", file_name(import), import->place.line);
    }
    count_skip(import, err->message);
    *err = (Error){0};
    return true;
}

bool import_write(Import *import, Trace *trace, Error *err) {
    if (trace->length == trace->prompt_length) return error_input(err, "the output is empty");
    const ImportOptions *options = import->options;
    if (options->category && (!trace->category || !*trace->category)) {
        free(trace->category);
        trace->category = string_copy(options->category);
    }
    if (options->sampling && !request_sampling(options->sampling, trace, err)) return false;
    if (!trace_check_names(trace, err)) return false;
    if (options->lengths_only) {
        free(trace->tokens);
        trace->tokens = NULL;
    }
    import->report->traces++;
    import->report->lengths_only += !trace->tokens;
    text_clear(&import->line);
    trace_format(trace, &import->line);
    return writer_add(&import->writer, import->line.data, import->line.length, err);
}

bool import_trace(Import *import, const LoggedExchange *exchange, int part, Trace *trace,
                  Error *err) {
    const json_t *const records[] = {exchange->record, exchange->request, exchange->response,
                                     field(exchange->response, "meta_info")};
    for (size_t i = 0; i < COUNT_OF(records); i++) {
        if (!request_names(records[i], trace, err)) return false;
    }
    if (!request_sampling(exchange->request, trace, err)) return false;
    if (!trace->id) trace->id = string_format("%zu", import->place.number);
    trace_name(trace, trace->id, part, &import->ids);
    return import_write(import, trace, err);
}

static bool refuse_unknown(const json_t *record, Error *err) {
    if (!json_is_object(record)) return error_input(err, "not a JSON object");
    if (FIELD_AMONG(record, "prompt", "prompt_token_ids")) {
        return error_input(err, "a prompt with no output (`specsim record` generates outputs)");
    }
    if (field(record, "error")) return error_input(err, "the request failed");
    Text keys = {0};
    void *at = json_object_iter((json_t *)record);
    for (; at && keys.length < 100; at = json_object_iter_next((json_t *)record, at)) {
        text_printf(&keys, "%s%.40s", keys.length ? ", " : "", json_object_iter_key(at));
    }
    error_set(err, ERROR_INPUT, "not of a known format: its fields are %s%s",
              keys.length ? keys.data : "none", at ? ", ..." : "");
    text_free(&keys);
    return false;
}

static bool convert(Import *import, const Importer *importer, const json_t *record, Error *err) {
    if (!importer) return refuse_unknown(record, err);
    json_t *formats = import->report->formats;
    json_put_int(formats, importer->name, json_int_or(formats, importer->name, 0) + 1);
    json_t *row = NULL;
    if (import->csv_delimiter && !importer->reads_cells) {
        record = row = request_respell(record, import->csv_delimiter, err);
        if (!row) return false;
    }
    LoggedExchange exchange = {record, record, record};
    bool ok = importer->is_response ? import_maybe_streamed(import, importer, &exchange, err)
                                    : importer->convert(import, &exchange, err);
    json_decref(row);
    return ok;
}

static const Importer *importer_for_header(const json_t *columns) {
    json_t *respelt = request_respell(columns, 0, NULL);
    const Importer *importer = importer_for(respelt);
    json_decref(respelt);
    return importer;
}

static bool is_known(const json_t *columns) {
    return importer_for_header(columns) != NULL;
}

// A skip keeps its place apart from its reason.
static void remove_place(Error *err, const Reader *reader) {
    char *place = string_format("%s:%zu: ", reader->stream.name, reader->line);
    if (string_starts_with(err->message, place)) {
        const char *reason = err->message + strlen(place);
        memmove(err->message, reason, strlen(reason) + 1);
    }
    free(place);
}

static bool read_records(Import *import, Source *source, Error *err) {
    // A header tells the format even of a row whose cells are empty.
    json_t *columns = source->kind == SOURCE_CSV ? csv_columns(&source->csv) : NULL;
    const Importer *of_header = columns ? importer_for_header(columns) : NULL;
    json_decref(columns);
    for (;;) {
        json_t *record;
        bool ok = source_next(source, &record, err);
        if (!ok && !source->reader.can_go_on) return !source->reader.failed;
        import->place.line = source->reader.line;
        import->place.number = ++import->report->records;
        import->unreadable += !ok;
        if (!ok) remove_place(err, &source->reader);
        ok = ok && convert(import, of_header ? of_header : importer_for(record), record, err);
        json_decref(record);
        if (!ok && !import_skip(import, err)) return false;
    }
}

static bool read_file(Import *import, Error *err) {
    Source source;
    bool ok =
        source_open(&source, import->options->paths[import->place.file], is_known, false, err);
    import->csv_delimiter = source.csv.delimiter;
    ok = ok && read_records(import, &source, err);
    source_close(&source);
    return ok;
}

static bool check_not_empty(const Import *import, Error *err) {
    if (import->report->traces > 0) return true;
    if (import->report->records > 0) return error_input(err, "no record gave a trace");
    return error_input(err, "%s has no records", file_name(import));
}

bool import_files(const ImportOptions *options, ImportReport *report, Error *err) {
    *report = (ImportReport){.formats = json_object()};
    Import import = {.options = options,
                     .report = report,
                     .earliest_ns = INT64_MAX,
                     .request_offsets = json_object()};
    bool ok = overwrite_check(options->output, options->paths, options->path_count, err) &&
              writer_open(&import.writer, options->output, err);
    for (size_t i = 0; ok && i < options->path_count; i++) {
        import.place.file = i;
        ok = read_file(&import, err);
    }
    ok = ok && join_finish(&import, err) && streams_finish(&import, err) &&
         arrivals_finish(&import, err) && check_not_empty(&import, err) &&
         writer_finish(&import.writer, err);
    writer_close(&import.writer);
    text_free(&import.line);
    id_filter_free(&import.ids);
    streams_free(&import.streams);
    spool_close(&import.arrivals);
    spool_close(&import.requests);
    spool_close(&import.results);
    json_decref(import.request_offsets);
    return ok;
}

void import_report_free(ImportReport *report) {
    for (size_t i = 0; i < report->skip_count; i++) {
        free(report->skips[i].kind);
        free(report->skips[i].reason);
        free(report->skips[i].place);
    }
    json_decref(report->formats);
    *report = (ImportReport){0};
}
