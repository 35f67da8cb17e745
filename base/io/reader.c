#include "base/io/reader.h"

#include "base/io/json_repair.h"
#include "base/io/unicode.h"

#include <string.h>

bool reader_open(Reader *reader, const char *path, Error *err) {
    *reader = (Reader){0};
    return stream_open(&reader->stream, path, err);
}

void reader_close(Reader *reader) {
    stream_close(&reader->stream);
    text_free(&reader->text);
}

static bool is_space(int byte) {
    return byte == ' ' || byte == '\t' || byte == '\n';
}

int reader_skip_space(Reader *reader) {
    while (is_space(stream_peek(&reader->stream))) stream_take(&reader->stream);
    return stream_peek(&reader->stream);
}

static void begin_record(Reader *reader) {
    text_clear(&reader->text);
    reader->line = reader->stream.line;
    reader->failed = reader->can_go_on = false;
}

static bool fail(Reader *reader, Error *err) {
    reader->failed = true;
    return reader_blame(reader, err);
}

// Where the input stops: true if that is its real end.
static bool ended_well(Reader *reader, Error *err) {
    if (reader->stream.failure.kind == ERROR_NONE) return true;
    *err = reader->stream.failure;
    reader->failed = true;
    return false;
}

// Moves the stream's bytes before `stop` to the record.
static bool keep_until(Reader *reader, const char *stop, Error *err) {
    size_t length = stop - reader->stream.next;
    if (reader->text.length + length > MAX_RECORD_BYTES) {
        error_set(err, ERROR_INPUT, "this line or record is longer than the limit of %d MiB",
                  MAX_RECORD_BYTES >> 20);
        return fail(reader, err);
    }
    text_append_bytes(&reader->text, reader->stream.next, length);
    reader->stream.next = stop;
    return true;
}

bool reader_line(Reader *reader, Error *err) {
    Stream *stream = &reader->stream;
    begin_record(reader);
    while (stream_refill(stream)) {
        const char *line_end = memchr(stream->next, '\n', stream->end - stream->next);
        if (!keep_until(reader, line_end ? line_end : stream->end, err)) return false;
        if (line_end) return stream_take(stream) == '\n';
    }
    return ended_well(reader, err) && reader->text.length > 0;
}

static bool refuse_bytes(Reader *reader, Error *err) {
    error_set(err, ERROR_INPUT, "not valid UTF-8 text; save the file as UTF-8");
    return fail(reader, err);
}

bool reader_text_line(Reader *reader, Error *err) {
    if (!reader_line(reader, err)) return false;
    const char *line = text_string(&reader->text);
    return (strlen(line) == reader->text.length && utf8_is_valid(line, reader->text.length)) ||
           refuse_bytes(reader, err);
}

// Finds where a JSON value ends, and leaves judging it to the parser.
typedef struct {
    bool in_array;
    int depth;
    int values; // a parsed value takes many times the memory of its text
    bool in_string, escaped;
    size_t length;
    bool on_first_line; // an object began on one line, as in JSON Lines
    char previous;
    bool done;
} Extent;

// Whether the value ends before `byte`. A line that was cut short must not swallow the next.
static bool ends_before(const Extent *extent, char byte) {
    if (extent->in_string) return byte == '\n';
    if (extent->length == 0) return false;
    if (extent->depth == 0) {
        return byte == '\n' || (extent->in_array && (byte == ',' || byte == ']'));
    }
    return byte == '{' && extent->previous == '\n' && extent->on_first_line;
}

static void extend(Extent *extent, char byte) {
    if (extent->length++ == 1) extent->on_first_line = byte != '\n' && !extent->in_array;
    extent->previous = byte;
    if (extent->escaped) {
        extent->escaped = false;
    } else if (extent->in_string) {
        extent->escaped = byte == '\\';
        extent->in_string = byte != '"';
    } else if (byte == '"') {
        extent->in_string = true;
    } else if (byte == '{' || byte == '[') {
        extent->depth++;
        extent->values++;
    } else if (byte == ',') {
        extent->values++;
    } else if (byte == '}' || byte == ']') {
        extent->done = --extent->depth <= 0;
    }
}

static bool check_extent(const Extent *extent, Error *err) {
    if (extent->depth > MAX_JSON_DEPTH) {
        return error_input(err, "JSON is nested deeper than the limit of %d levels",
                           MAX_JSON_DEPTH);
    }
    return extent->values <= MAX_JSON_VALUES ||
           error_input(err, "this record has more tokens and other values than the limit of %d",
                       MAX_JSON_VALUES);
}

static bool take_value(Reader *reader, Error *err) {
    Stream *stream = &reader->stream;
    Extent extent = {.in_array = reader->in_array};
    while (!extent.done) {
        if (!stream_refill(stream)) return ended_well(reader, err);
        const char *at = stream->next;
        while (at < stream->end && !extent.done && !ends_before(&extent, *at)) {
            stream->line += *at == '\n';
            extend(&extent, *at++);
            if (!check_extent(&extent, err)) return fail(reader, err);
        }
        if (!keep_until(reader, at, err)) return false;
        if (at < stream->end) break;
    }
    return true;
}

static json_t *parse(Reader *reader, Error *err) {
    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    Text *text = &reader->text;
    while (text->length > 0 && is_space(text->data[text->length - 1])) {
        text->data[--text->length] = 0;
    }
    json_error_t cause;
    json_t *value = json_loadb(text_string(text), text->length, flags, &cause);
    if (!value && json_repair(text)) value = json_loadb(text->data, text->length, flags, &cause);
    if (value) return value;
    if (!*cause.text || json_error_code(&cause) == json_error_out_of_memory) {
        error_set(err, ERROR_RUN, "not enough memory for this record");
        fail(reader, err);
        return NULL;
    }
    reader->line += max_int(cause.line, 1) - 1;
    // A line that was cut within a character is only a broken line.
    bool closed = text->length > 0 && strchr("}]\"", text->data[text->length - 1]);
    if (json_error_code(&cause) == json_error_invalid_utf8 && closed) {
        refuse_bytes(reader, err);
        return NULL;
    }
    error_set(err, ERROR_INPUT, "not valid JSON: %s", cause.text);
    reader->can_go_on = !reader->in_array;
    fail(reader, err);
    return NULL;
}

// Passes a comma or the closing bracket after an array's element.
static bool pass_separator(Reader *reader, Error *err) {
    bool comma = reader_skip_space(reader) == ',';
    if (comma) stream_take(&reader->stream);
    if (!reader->in_array) return true;
    int next = reader_skip_space(reader);
    if (next == ']') {
        stream_take(&reader->stream);
        reader->in_array = false;
    }
    if (next == ']' || (comma && next != EOF)) return true;
    if (!ended_well(reader, err)) return false;
    reader->line = reader->stream.line;
    error_set(err, ERROR_INPUT, "not valid JSON: %s",
              next == EOF ? "the file ends before its array is closed" : "',' or ']' expected");
    return fail(reader, err);
}

// Passes what stands between records: joined files leave byte order marks and empty arrays there.
static int find_value(Reader *reader) {
    Stream *stream = &reader->stream;
    for (;;) {
        int next = reader_skip_space(reader);
        if (reader->in_array) return next;
        if (next == '[') {
            stream_take(stream);
            reader->in_array = reader_skip_space(reader) != ']';
            if (!reader->in_array) stream_take(stream);
        } else if (next == 0xEF) {
            stream_take(stream);
            if (stream_peek(stream) == 0xBB) stream_take(stream);
            if (stream_peek(stream) == 0xBF) stream_take(stream);
        } else {
            return next;
        }
    }
}

// Leaves the JSON of a line of server-sent events, and is false for one that has none.
static bool unwrap_event(Text *line) {
    static const char *const others[] = {
        ":", "event:", "id:", "retry:", "data: [DONE]", "data:[DONE]"};
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        if (string_starts_with(line->data, others[i])) return false;
    }
    if (string_starts_with(line->data, "data:")) memset(line->data, ' ', strlen("data:"));
    return true;
}

bool reader_json(Reader *reader, json_t **record, Error *err) {
    *record = NULL;
    for (bool found = false; !found;) {
        int first = find_value(reader);
        begin_record(reader);
        if (first == EOF && !reader->in_array) {
            ended_well(reader, err);
            return false;
        }
        bool is_event = !reader->in_array && first && strchr(":deir", first); // no JSON starts so
        if (!(is_event ? reader_line : take_value)(reader, err)) return false;
        found = !is_event || unwrap_event(&reader->text);
    }
    json_t *value = parse(reader, err);
    if (value && pass_separator(reader, err)) {
        *record = value;
        return true;
    }
    json_decref(value);
    return false;
}
