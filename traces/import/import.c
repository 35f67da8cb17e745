#include "traces/import/importer.h"

#include "base/overwrite.h"

#include <string.h>

// The first that recognises a record takes it.
static const Importer *const importers[] = {
    &trace_importer,        &question_importer, &answer_importer,     &batch_request_importer,
    &batch_result_importer, &exchange_importer, &openai_importer,     &responses_api_importer,
    &vllm_importer,         &sglang_importer,   &completion_importer, &chat_importer,
    &azure_importer,        &burstgpt_importer, &bailian_importer,    &mooncake_importer,
};

static const Importer *importer_for(const json_t *record) {
    for (size_t i = 0; i < COUNT_OF(importers); i++) {
        if (importers[i]->recognises(record)) return importers[i];
    }
    return NULL;
}

void import_list_formats(Text *out) {
    for (size_t i = 0; i < COUNT_OF(importers); i++) {
        text_printf(out, "  %-15s %s\n", importers[i]->name, importers[i]->summary);
    }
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
    return error_input(err, "%s has no records", import_file_name(import));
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
