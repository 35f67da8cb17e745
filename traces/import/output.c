// What becomes of a record: a trace, or a counted skip.
#include "traces/import/importer.h"

#include <ctype.h>
#include <string.h>

const char *import_file_name(const Import *import) {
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
                   .place = string_format("%s:%zu", import_file_name(import), import->place.line)};
    }
    report->skips[i < MAX_SKIP_REASONS ? i : i - 1].count++;
    report->skipped++;
    free(kind);
}

bool import_skip(Import *import, Error *err) {
    if (err->kind == ERROR_RUN || import->stopped) return false;
    if (import->ambiguous || import->options->strict || import->options->codec->broken) {
        return error_prefix(err, "%s:%zu", import_file_name(import), import->place.line);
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
