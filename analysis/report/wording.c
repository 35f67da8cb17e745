#include "analysis/report/wording.h"

#include "analysis/stats/metrics.h"
#include "base/file.h"
#include "base/io/sheet.h"

#include <string.h>

// Any other setting is its name with spaces, and has no unit.
static const Metric settings[] = {
    {.name = "draft_length", .label = "draft length", .unit = "tokens"},
    {.name = "batch_size", .label = "batch size", .unit = "requests"},
    {.name = "context", .label = "context", .unit = "tokens"},
    {.name = "q_len", .label = "query length", .unit = "tokens"},
    {.name = "query_len", .label = "query lengths taken", .unit = ""},
    {.name = "page_size", .label = "page size", .unit = "tokens"},
    {.name = "prefill_chunk", .label = "prefill chunk", .unit = "tokens"},
    {.name = "request_rate", .label = "request rate", .unit = "requests/s"},
    {.name = "tensor_parallel", .label = "tensor parallelism", .unit = "ranks"},
    {.name = "cuda_graph", .label = "CUDA graph", .unit = ""},
    {.name = "device_name", .label = "device", .unit = ""},
    {.name = "position", .label = "position in the draft", .unit = ""},
    {.name = "flop_per_byte", .label = "arithmetic intensity", .unit = "FLOP/byte"},
};
static const char *const paths[] = {"model", "traces", "draft_model", "drafts"};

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
    if (!words || string_starts_with(words->label, words->unit)) return field_words(field);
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

bool same_unit(const char *a, const char *b) {
    const Metric *first = metric_find(a), *second = metric_find(b);
    if (!first || !second || string_equals(a, b)) return string_equals(a, b);
    if (string_ends_with(a, "speedup") && string_ends_with(b, "speedup")) return true;
    return first->unit[0] && string_equals(first->unit, second->unit);
}

bool names_add(Names *names, const char *assignment, Error *err) {
    const char *equals = strchr(assignment, '=');
    json_t *name = equals && equals > assignment ? json_string(equals + 1) : NULL;
    if (!name) return error_input(err, "expected OLD=NEW in UTF-8, not '%.80s'", assignment);
    if (!names->given) *names = (Names){json_object(), json_object()};
    char *old = string_format("%.*s", (int)(equals - assignment), assignment);
    json_object_set_new_nocheck(names->given, old, name);
    free(old);
    return true;
}

char *names_show(Names *names, const char *old, char *usual) {
    const char *name = names && old ? json_text_or(names->given, old, NULL) : NULL;
    if (!name) return usual;
    json_put_bool(names->used, old, true);
    free(usual);
    return string_copy(name);
}

char *names_show_value(Names *names, const json_t *value) {
    Text text = {0};
    value_write(&text, value);
    char *usual = text_take(&text);
    return names_show(names, usual, usual);
}

void names_list_unused(const Names *names, Text *out) {
    const char *old;
    json_t *unused;
    json_object_foreach(names->given, old, unused) {
        if (!json_object_get(names->used, old))
            note_write(out, FORMAT_TEXT, "warning: --name: nothing shown is called '%s'", old);
    }
}

void names_free(Names *names) {
    json_decref(names->given);
    json_decref(names->used);
    *names = (Names){0};
}
