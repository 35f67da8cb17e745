// What tells results apart, for tables and messages.
#include "analysis/compare/pairing.h"

#include "base/io/sheet.h"

static bool row_field_varies(const Results *results, const char *field, bool even_if_ignored) {
    const json_t *first = NULL;
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        const json_t *value = json_object_get(result->row, field);
        if (!value || json_equal(first, value)) continue;
        if (!even_if_ignored && result_ignores(result, field)) continue;
        if (first) return true;
        first = value;
    }
    return false;
}

// Points of one sweep that share a run differ only in settings that the run ignores.
static bool separates_points_of_one_run(const Results *results, const char *field) {
    json_t *seen = json_object();
    bool separates = false;
    for (size_t i = 0; !separates && i < results->count; i++) {
        const json_t *row = results->items[i].row;
        const char *id = json_text_or(row, "id", "");
        json_t *value = json_object_get(row, field), *earlier = json_object_get(seen, id);
        separates = earlier && !json_equal(earlier, value);
        json_object_set(seen, id, value);
    }
    json_decref(seen);
    return separates;
}

static void add_if_varying(json_t *fields, const Results *results, const char *field,
                           const char *unless_field) {
    if (!json_object_get(fields, unless_field) && row_field_varies(results, field, true)) {
        json_object_set_new(fields, field, json_null());
    }
}

// Whether one path stood for different contents, as when a file is edited between two sweeps.
static bool hash_tells_more(const Results *results, const HashedInput *input) {
    json_t *seen = json_object();
    bool edited = false;
    for (size_t i = 0; !edited && i < results->count; i++) {
        const json_t *row = results->items[i].row;
        const char *path = json_text_or(row, input->setting, "");
        json_t *hash = json_object_get(row, input->hash), *earlier = json_object_get(seen, path);
        if (!hash) continue;
        edited = earlier && !json_equal(earlier, hash);
        json_object_set(seen, path, hash);
    }
    json_decref(seen);
    return edited;
}

// Runs that are older than a setting had its default.
static bool parts_old_from_new(const Results *results, const char *setting) {
    bool absent = false, changed = false;
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        absent |= !json_object_get(result->settings, setting) &&
                  results_share(result, results->items, "kind");
    }
    for (size_t i = 0; absent && i < results->count; i++) {
        const Result *result = &results->items[i];
        changed |= result_changes(result, setting) && results_share(result, results->items, "kind");
    }
    return changed;
}

json_t *varying_fields(const Results *results) {
    json_t *names = results_setting_names(results), *fields = json_object(), *unused;
    const char *name;
    json_object_foreach(names, name, unused) {
        bool varies =
            row_field_varies(results, name, true) &&
            (row_field_varies(results, name, false) || separates_points_of_one_run(results, name));
        if (varies || parts_old_from_new(results, name))
            json_object_set_new(fields, name, json_null());
    }
    add_if_varying(fields, results, "kind", "mode");
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) {
        const HashedInput *input = &hashed_inputs[i];
        if (hash_tells_more(results, input)) json_object_set_new(fields, input->hash, json_null());
    }
    add_if_varying(fields, results, "device_name", "");
    add_if_varying(fields, results, "build", "");
    json_decref(names);
    return fields;
}

void result_describe(const Result *result, const json_t *fields, Text *out) {
    const char *name, *before = "";
    json_t *unused;
    json_object_foreach((json_t *)fields, name, unused) {
        const json_t *value = json_object_get(result->row, name);
        if (!value || result_ignores(result, name)) continue;
        text_printf(out, "%s%s=", before, name);
        value_write(out, value);
        before = " ";
    }
    if (!before[0]) text_printf(out, "run %.12s", json_text_or(result->row, "id", ""));
}
