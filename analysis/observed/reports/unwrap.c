// The one place where reports lose their wrapping: colours, a logger's JSON, a stream's framing,
// the objects and lists around a response's counts, and Prometheus's HTTP API.
#include "analysis/observed/reports/entry.h"

#include "base/io/reader.h"

#include <ctype.h>
#include <string.h>

typedef struct {
    EntryVisitor *visit;
    void *context;
    size_t entries_with_counts;
    Text engine; // vLLM names it on the line before that of the counts
} Unwrapper;

static bool unwrap_text(Unwrapper *unwrapper, const char *text, Entry entry, Error *err);

static bool visit_entry(Unwrapper *unwrapper, const Entry *entry, Error *err) {
    bool had_counts = false, ok = unwrapper->visit(unwrapper->context, entry, &had_counts, err);
    unwrapper->entries_with_counts += had_counts;
    return ok;
}

// Requests by their ids, as in {"a": {...}, "b": {...}}.
static bool is_map_of_records(json_t *object) {
    const char *name = NULL, *first_key = NULL;
    json_t *member = NULL;
    json_object_foreach(object, name, member) {
        const char *key = json_object_iter_key(json_object_iter(member));
        if (!key || (first_key && !string_equals(key, first_key))) return false;
        first_key = key;
    }
    return json_object_size(object) > 1;
}

// Of two members with one name, the outer wins. What holds records of its own goes to `lists`.
static void flatten(json_t *object, json_t *fields, json_t *lists) {
    const char *name = NULL;
    json_t *member = NULL;
    if (is_map_of_records(object)) {
        json_array_append(lists, object);
        return;
    }
    json_object_foreach(object, name, member) {
        if (!json_is_null(member) && !json_object_get(fields, name)) {
            json_object_set(fields, name, member);
        }
    }
    json_object_foreach(object, name, member) {
        json_t *first = json_array_get(member, 0);
        bool is_one = json_array_size(member) == 1 || string_equals(name, "choices");
        if (json_is_object(member) || (json_is_object(first) && is_one)) {
            flatten(first ? first : member, fields, lists);
        } else if (first && !json_is_number(first)) {
            json_array_append(lists, member);
        }
    }
}

// A sample of Prometheus's HTTP API, as the line that was scraped.
static bool unwrap_sample(Unwrapper *unwrapper, const json_t *fields, Entry entry, Error *err) {
    Text line = {0};
    const char *name = NULL;
    json_t *label = NULL;
    text_printf(&line, "%s{", json_text_or(fields, "__name__", ""));
    json_object_foreach(json_object_get(fields, "metric"), name, label) {
        if (!json_is_string(label) || string_equals(name, "__name__")) continue;
        char *quoted = json_dumps(label, JSON_ENCODE_ANY);
        text_printf(&line, "%s=%s,", name, quoted);
        free(quoted);
    }
    const char *value = json_string_value(json_array_get(json_object_get(fields, "value"), 1));
    text_printf(&line, "} %s", value ? value : "");
    entry.text = line.data;
    bool ok = visit_entry(unwrapper, &entry, err);
    text_free(&line);
    return ok;
}

// A logger's record may hold its message twice. What a model or its user wrote is no report.
static bool unwrap_messages(Unwrapper *unwrapper, json_t *fields, Entry entry, Error *err) {
    char *written = entry_word(&entry, "choices|meta_info|prompt|output|output_token_ids");
    char *time = entry_word(&entry, "asctime|timestamp|@timestamp|time|ts");
    size_t before = unwrapper->entries_with_counts;
    const char *name = NULL;
    json_t *member = NULL;
    bool ok = true;
    if (time) entry.time = time;
    json_object_foreach(fields, name, member) {
        if (!ok || written || unwrapper->entries_with_counts > before) break;
        if (json_is_string(member))
            ok = unwrap_text(unwrapper, json_string_value(member), entry, err);
    }
    free(written);
    free(time);
    return ok;
}

static bool unwrap_value(Unwrapper *unwrapper, json_t *value, const char *key, Entry entry,
                         Error *err);

static bool unwrap_list(Unwrapper *unwrapper, json_t *list, Entry entry, Error *err) {
    const char *name = NULL;
    json_t *item = NULL;
    size_t index = 0;
    json_array_foreach(list, index, item) {
        if (!unwrap_value(unwrapper, item, NULL, entry, err)) return false;
    }
    json_object_foreach(list, name, item) {
        if (!unwrap_value(unwrapper, item, name, entry, err)) return false;
    }
    return true;
}

static bool unwrap_value(Unwrapper *unwrapper, json_t *value, const char *key, Entry entry,
                         Error *err) {
    if (json_is_string(value)) return unwrap_text(unwrapper, json_string_value(value), entry, err);
    if (!json_is_object(value) || is_map_of_records(value)) {
        return unwrap_list(unwrapper, value, entry, err);
    }
    json_t *fields = json_object(), *lists = json_array();
    flatten(value, fields, lists);
    if (key && !json_object_get(fields, "id")) json_put_text(fields, "id", key);
    size_t before = unwrapper->entries_with_counts;
    entry.text = NULL;
    entry.fields = fields;
    bool ok = (json_object_get(fields, "__name__") ? unwrap_sample(unwrapper, fields, entry, err)
                                                   : visit_entry(unwrapper, &entry, err));
    if (ok && unwrapper->entries_with_counts == before) {
        ok = unwrap_messages(unwrapper, fields, entry, err) &&
             unwrap_list(unwrapper, lists, entry, err);
    }
    json_decref(lists);
    json_decref(fields);
    return ok;
}

// "Engine 001", "DP3" or "pid=7": a mark and its number.
static bool append_mark(Text *out, const char *line, const char *mark) {
    const char *at = strstr(line, mark);
    size_t digits = at ? strspn(at + strlen(mark), "0123456789") : 0;
    if (digits) text_append_bytes(out, at, strlen(mark) + digits);
    return digits > 0;
}

static void append_source(Unwrapper *unwrapper, const char *line, Text *out) {
    if (strstr(line, "Avg prompt throughput")) {
        text_clear(&unwrapper->engine);
        append_mark(&unwrapper->engine, line, "Engine ");
    }
    size_t first_word = strcspn(line, " ");
    const char *next = line + first_word + strspn(line + first_word, " ");
    // As kubectl and Docker Compose put a container's name before its lines.
    if (string_starts_with(line, "[pod/") || (*next == '|' && isalpha((unsigned char)*line))) {
        text_append_bytes(out, line, first_word);
    } else if (!append_mark(out, line, "Engine ") && !append_mark(out, line, "DP")) {
        text_append(out, text_string(&unwrapper->engine));
        if (!out->length) append_mark(out, line, "pid=");
    }
}

// The first time of day, with the date before it.
static void append_time(const char *line, Text *out) {
    static const char shape[] = "00:00:00";
    for (const char *at = line; *at; at++) {
        size_t length = 0;
        while (shape[length] &&
               (isdigit((unsigned char)at[length]) ? '0' : at[length]) == shape[length]) {
            length++;
        }
        if (shape[length]) continue;
        const char *start = at - (at > line);
        while (start > line && strchr("0123456789-/", start[-1])) start--;
        if (at - start < 2) start = at;
        text_append_bytes(out, start, (size_t)(at - start) + length);
        return;
    }
}

static bool unwrap_line(Unwrapper *unwrapper, const char *line, Entry entry, Error *err) {
    Text source = {0}, time = {0};
    append_source(unwrapper, line, &source);
    append_time(line, &time);
    if (source.length) entry.source = source.data;
    if (time.length) entry.time = time.data;
    entry.streamed = string_starts_with(line, "data:");
    size_t before = unwrapper->entries_with_counts;
    const char *brace = strstr(line, "{\"");
    if (brace && brace > line && brace[-1] == '[') brace--;
    json_t *value = brace ? json_loads(brace, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL) : NULL;
    bool ok = unwrap_value(unwrapper, value, NULL, entry, err);
    entry.text = line;
    entry.fields = NULL;
    if (ok && unwrapper->entries_with_counts == before && !(value && entry.streamed)) {
        ok = visit_entry(unwrapper, &entry, err);
    }
    json_decref(value);
    text_free(&source);
    text_free(&time);
    return ok;
}

static bool unwrap_text(Unwrapper *unwrapper, const char *text, Entry entry, Error *err) {
    Text line = {0};
    bool ok = true;
    while (ok && *text) {
        size_t plain = strcspn(text, "\x1b\n\xc2");
        text_append_bytes(&line, text, plain);
        text += plain;
        if (*text == '\x1b') { // a terminal's colour, as in ESC[0;36m
            text += 1 + strspn(text + 1, "[0123456789;");
            text += isalpha((unsigned char)*text) != 0;
        }
        if (*text == '\xc2') { // browsers paste spaces as U+00A0
            bool is_space = text[1] == '\xa0';
            text_append_bytes(&line, is_space ? " " : text, 1);
            text += 1 + is_space;
        }
        if (*text && *text != '\n') continue;
        ok = unwrap_line(unwrapper, text_string(&line), entry, err);
        text_clear(&line);
        text += *text == '\n';
    }
    text_free(&line);
    return ok;
}

// Log lines may start with a bracket too, as in "[2025-01-01 12:00:00 TP0]", and Python's dicts
// with a brace.
static bool starts_like_json(const Stream *stream) {
    bool has_brace = false;
    for (const char *at = stream->next; at < stream->end; at++) {
        if (*at != '{' && *at != '[' && !isspace((unsigned char)*at)) {
            return has_brace && *at != '\'';
        }
        has_brace |= *at == '{';
    }
    return has_brace;
}

// Bad JSON is an error in a file that starts with JSON, and in a log it is text.
static bool unwrap_next(Unwrapper *unwrapper, Reader *reader, bool is_json_file, Entry entry,
                        Error *err) {
    json_t *value = NULL;
    bool is_json = reader->in_array || starts_like_json(&reader->stream);
    bool read = is_json ? reader_json(reader, &value, err) : reader_line(reader, err);
    if (!read && !reader->failed) return true;
    if (!read && (is_json_file || !reader->can_go_on)) return false;
    entry.line = reader->line;
    bool ok = value ? unwrap_value(unwrapper, value, NULL, entry, err)
                    : unwrap_text(unwrapper, text_string(&reader->text), entry, err);
    json_decref(value);
    return ok || reader_blame(reader, err);
}

bool entries_visit(const char *path, EntryVisitor *visit, void *context, Error *err) {
    Unwrapper unwrapper = {.visit = visit, .context = context};
    Entry entry = {.source = "", .time = ""};
    Reader reader = {0};
    bool ok = reader_open(&reader, path, err);
    bool is_json_file = ok && reader_skip_space(&reader) != EOF && starts_like_json(&reader.stream);
    for (bool at_end = false; ok && !at_end; entry.record++) {
        at_end = reader_skip_space(&reader) == EOF; // one more read says why, if that is a failure
        ok = unwrap_next(&unwrapper, &reader, is_json_file, entry, err);
    }
    text_free(&unwrapper.engine);
    reader_close(&reader);
    return ok;
}

bool entries_visit_record(json_t *record, size_t line, EntryVisitor *visit, void *context,
                          Error *err) {
    Unwrapper unwrapper = {.visit = visit, .context = context};
    Entry entry = {.line = line, .record = line, .source = "", .time = ""};
    bool ok = unwrap_value(&unwrapper, record, NULL, entry, err);
    text_free(&unwrapper.engine);
    return ok;
}
