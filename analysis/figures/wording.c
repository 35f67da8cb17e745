#include "analysis/figures/wording.h"

#include "analysis/stats/metrics.h"
#include "base/file.h"
#include "base/io/escape.h"
#include "base/io/sheet.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#define ELLIPSIS "…"

// Any other setting is its name with spaces, and has no unit.
static const Metric settings[] = {
    {.name = "draft_length", .label = "draft length", .unit = "tokens"},
    {.name = "batch_size", .label = "batch size", .unit = "requests"},
    {.name = "context", .label = "context", .unit = "tokens"},
    {.name = "q_len", .label = "query length", .unit = "tokens"},
    {.name = "query_len", .label = "query_len", .unit = ""},
    {.name = "page_size", .label = "page size", .unit = "tokens"},
    {.name = "prefill_chunk", .label = "prefill chunk", .unit = "tokens"},
    {.name = "request_rate", .label = "request rate", .unit = "requests/s"},
    {.name = "tensor_parallel", .label = "tensor parallelism", .unit = "ranks"},
    {.name = "cuda_graph", .label = "CUDA graph", .unit = ""},
    {.name = "device_name", .label = "device", .unit = ""},
    {.name = "position", .label = "position in the draft", .unit = ""},
    {.name = "flop_per_byte", .label = "arithmetic intensity", .unit = "FLOP/byte"},
};
static const char *const paths[] = {"model", "traces", "draft_model"};

static const Metric *find_words(const char *field) {
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        if (string_equals(settings[i].name, field)) return &settings[i];
    }
    return metric_find(field);
}

char *field_words(const char *field) {
    const Metric *words = find_words(field);
    if (words) return string_copy(words->label);
    char *name = string_copy(field);
    for (char *at = name; (at = strchr(at, '_'));) *at = ' ';
    return name;
}

char *axis_label(const char *field) {
    const Metric *words = find_words(field);
    if (!words || !words->unit[0]) return field_words(field);
    return string_format("%s (%s)", words->label,
                         string_equals(words->unit, "us") ? "µs" : words->unit);
}

// "glm" for models/glm/, and "experiments/model" where the last part says nothing.
static json_t *short_path(const char *field, const char *path) {
    char *copy = string_copy(path);
    size_t end = strlen(copy);
    while (end > 1 && copy[end - 1] == '/') copy[--end] = 0;
    if (string_ends_with(copy, ".json")) copy[end - strlen(".json")] = 0;
    const char *name = path_name(copy);
    bool bare = string_equals(name, field) || string_equals(name, "config");
    if (bare && name > copy) {
        for (name--; name > copy && name[-1] != '/';) name--;
    }
    json_t *value = json_string(name);
    free(copy);
    return value;
}

json_t *shown_value(const char *field, json_t *value) {
    for (size_t i = 0; json_is_string(value) && i < COUNT_OF(paths); i++) {
        if (string_equals(paths[i], field)) return short_path(field, json_string_value(value));
    }
    return json_incref(value);
}

static char *join_keys(const json_t *keys, const json_t *fields, bool with_names) {
    Text text = {0};
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const char *field = json_string_value(json_array_get(fields, i));
        const json_t *value = json_object_get(keys, field);
        if (!value) continue;
        if (text.length) text_append(&text, ", ");
        if (with_names) {
            char *name = field_words(field);
            text_printf(&text, "%s%s ", name, json_is_number(value) ? "" : ":");
            free(name);
        }
        value_write(&text, value);
    }
    return text_take(&text);
}

char *keys_described(const json_t *keys, const json_t *fields) {
    return join_keys(keys, fields, true);
}

char *keys_listed(const json_t *keys, const json_t *fields) {
    return join_keys(keys, fields, false);
}

// In ems, after DejaVu Sans.
static double character_width(utf8proc_int32_t code) {
    if (code > 0x7f) return code == 0x2026 ? 1 : 0.64 * utf8proc_charwidth(code);
    if (strchr("ijlI.,:;'|/ ", code)) return 0.31;
    if (strchr("frt()[]-!", code)) return 0.39;
    if (strchr("mwMW%@", code)) return 0.95;
    if (strchr("=<>+#&~^", code)) return 0.84;
    return isupper(code) ? 0.72 : 0.62;
}

size_t next_character(const char *text, int32_t *code) {
    utf8proc_ssize_t size = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, code);
    if (size < 1) *code = '?';
    return size < 1 ? 1 : (size_t)size;
}

double text_width(const char *text, double font_size) {
    double ems = 0;
    for (utf8proc_int32_t code = 0; *text; ems += character_width(code))
        text += next_character(text, &code);
    return ems * font_size;
}

// The bytes of the longest start that fits, which is at least one character.
static size_t fitting_bytes(const char *text, double ems) {
    size_t length = 0;
    while (text[length]) {
        utf8proc_int32_t code;
        size_t size = next_character(text + length, &code);
        ems -= character_width(code);
        if (ems < -1e-6 && length) break;
        length += size;
    }
    return length;
}

char *text_fitted(const char *text, double font_size, double width) {
    Text plain = {0};
    escape_for_terminal(&plain, text);
    const char *whole = text_string(&plain);
    double ems = text_width(whole, 1), half = (width / font_size - 1) / 2;
    if (ems * font_size <= width + 1e-6) return text_take(&plain);
    char *fitted = string_format("%.*s" ELLIPSIS "%s", (int)fitting_bytes(whole, half), whole,
                                 whole + fitting_bytes(whole, ems - half + 0.5));
    text_free(&plain);
    return fitted;
}

// Prefers the end of a clause to the end of a word.
static size_t line_length(const char *text, double ems) {
    size_t fits = fitting_bytes(text, ems), word = 0;
    if (!text[fits]) return fits;
    for (size_t end = fits; end > 0; end--) {
        if (text[end] != ' ') continue;
        if (strchr(",;.", text[end - 1]) && 3 * end > fits) return end;
        if (!word) word = end;
    }
    return word ? word : fits;
}

void text_wrap(const char *text, double font_size, double width, json_t *lines) {
    Text plain = {0};
    escape_for_terminal(&plain, text);
    for (const char *rest = text_string(&plain); *rest; rest += *rest == ' ') {
        size_t length = line_length(rest, width / font_size);
        json_array_append_new(lines, json_stringn(rest, length));
        rest += length;
    }
    text_free(&plain);
}
