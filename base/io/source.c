#include "base/io/source.h"

#include "base/io/fields.h"
#include "base/io/unicode.h"

#include <string.h>
#include <strings.h>

static bool has_extension(const char *path, const char *extension) {
    size_t end = strlen(path) - (string_ends_with(path, ".gz") ? strlen(".gz") : 0);
    size_t length = strlen(extension);
    return end >= length && strncasecmp(path + end - length, extension, length) == 0;
}

// Looks without consuming, because a first line of text keeps its indentation.
static bool starts_like_json(Stream *stream) {
    if (!stream_refill(stream)) return true; // an empty file
    const char *at = utf8_skip_space(stream->next, stream->end);
    if (at < stream->end && *at == '[')
        at = utf8_skip_space(at + 1, stream->end);
    else if (at < stream->end && *at != '{')
        return false;
    return at == stream->end || strchr("{\"]", *at);
}

static bool starts_like_events(const Stream *stream) {
    static const char *const starts[] = {"data:", "event:", "id:", "retry:", ":"};
    const char *at = utf8_skip_space(stream->next, stream->end);
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        size_t length = strlen(starts[i]);
        if ((size_t)(stream->end - at) >= length && memcmp(at, starts[i], length) == 0) return true;
    }
    return false;
}

bool source_open(Source *source, const char *path, RecordTest *is_wanted, bool text_allowed,
                 Error *err) {
    *source = (Source){.kind = SOURCE_CSV};
    Reader *reader = &source->reader;
    if (!reader_open(reader, path, err)) return false;
    bool named_csv = has_extension(path, ".csv") || has_extension(path, ".tsv");
    bool named_json = has_extension(path, ".json") || has_extension(path, ".jsonl");
    bool named_text = text_allowed && has_extension(path, ".txt");
    if (!named_text &&
        (starts_like_json(&reader->stream) ||
         (text_allowed ? named_json : !named_csv && starts_like_events(&reader->stream)))) {
        source->kind = SOURCE_JSON;
    } else if (text_allowed && !named_csv) {
        source->kind = SOURCE_TEXT;
    }
    size_t first_line = reader->stream.line;
    if (source->kind != SOURCE_CSV || csv_find_header(&source->csv, reader, is_wanted, err)) {
        return true;
    }
    if (reader->failed) return false;
    return error_input(err, "%s:%zu: neither JSON, nor CSV with a header of known columns",
                       reader->stream.name, first_line);
}

static bool next_text(Reader *reader, json_t **record, Error *err) {
    while (reader_text_line(reader, err)) {
        const char *start = text_string(&reader->text), *end = start + reader->text.length;
        if (utf8_skip_space(start, end) == end) continue;
        *record = json_stringn(start, end - start);
        return true;
    }
    return false;
}

static bool gather_messages(Reader *reader, json_t **record, Error *err) {
    size_t first_line = reader->line, bytes = 0;
    json_t *messages = json_pack("[o]", *record), *next;
    while (reader->in_array && bytes <= MAX_RECORD_BYTES && reader_json(reader, &next, err)) {
        json_array_append_new(messages, next);
        bytes += reader->text.length;
    }
    reader->line = first_line;
    if (reader->in_array && !reader->failed) {
        error_set(err, ERROR_INPUT, "%s:%zu: this conversation is longer than the limit of %d MiB",
                  reader->stream.name, first_line, MAX_RECORD_BYTES >> 20);
        reader->failed = true;
    }
    *record = reader->failed ? NULL : json_pack("{sO}", "messages", messages);
    json_decref(messages);
    return *record != NULL;
}

bool source_next(Source *source, json_t **record, Error *err) {
    *record = NULL;
    if (source->kind == SOURCE_CSV) return csv_row(&source->csv, &source->reader, record, err);
    if (source->kind == SOURCE_TEXT) return next_text(&source->reader, record, err);
    if (!reader_json(&source->reader, record, err)) return false;
    bool is_message =
        FIELD_AMONG(*record, "role", "from") && FIELD_AMONG(*record, "content", "value");
    return !is_message || gather_messages(&source->reader, record, err);
}

void source_close(Source *source) {
    reader_close(&source->reader);
    csv_free(&source->csv);
}
