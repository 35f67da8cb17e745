#include "analysis/compare/pairing.h"

#include "base/hash.h"
#include "base/io/sheet.h"

enum { LIKE_ANY = 0 };

static uint64_t value_code(const json_t *value) {
    if (!value) return LIKE_ANY;
    if (json_is_string(value)) {
        return hash_bytes(json_string_value(value), json_string_length(value)) | 1;
    }
    if (json_is_real(value))
        return hash_bytes(&(double){json_real_value(value)}, sizeof(double)) | 1;
    Text text = {0};
    value_write(&text, value);
    uint64_t code = hash_bytes(text_string(&text), text.length) | 1;
    text_free(&text);
    return code;
}

static uint64_t field_code(const Result *result, const char *field) {
    if (result_ignores(result, field)) return LIKE_ANY;
    const json_t *content = NULL;
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) {
        if (string_equals(field, hashed_inputs[i].setting))
            content = json_object_get(result->row, hashed_inputs[i].hash);
    }
    return value_code(content ? content : json_object_get(result->row, field));
}

static bool codes_vary(const uint64_t *codes, size_t count) {
    uint64_t first = LIKE_ANY;
    for (size_t i = 0; i < count; i++) {
        if (first == LIKE_ANY) first = codes[i];
        if (codes[i] != LIKE_ANY && codes[i] != first) return true;
    }
    return false;
}

static size_t codes_per_key(const Pairing *pairing) {
    return pairing->left->count + pairing->right->count;
}

// Only fields that vary are kept, so that trying every pair of a large store stays quick.
void pairing_require(Pairing *pairing, const char *field) {
    size_t count = codes_per_key(pairing), left = pairing->left->count;
    pairing->codes =
        grow(pairing->codes, &pairing->capacity, (pairing->keys + 1) * count, sizeof(uint64_t));
    uint64_t *codes = pairing->codes + pairing->keys * count;
    for (size_t i = 0; i < left; i++) codes[i] = field_code(&pairing->left->items[i], field);
    for (size_t i = left; i < count; i++) {
        codes[i] = pairing->right == pairing->left
                       ? codes[i - left]
                       : field_code(&pairing->right->items[i - left], field);
    }
    if (!codes_vary(codes, count)) return;
    pairing->keys++;
    json_array_append_new(pairing->names, json_string(field));
}

static json_t *setting_names(const Results *results) {
    json_t *names = json_object();
    for (size_t i = 0; i < results->count; i++) {
        json_object_update_missing(names, results->items[i].settings);
    }
    return names;
}

Pairing pairing_new(const Results *left, const Results *right, const char *const *ignored) {
    Pairing pairing = {.left = left, .right = right, .names = json_array()};
    json_t *names = setting_names(left), *unused;
    json_object_set_new(names, "kind", json_null());
    json_object_del(names, "device"); // counts compare across devices; times require device_name
    for (size_t i = 0; ignored && ignored[i]; i++) {
        json_object_del(names, ignored[i]);
        if (string_equals(ignored[i], "mode")) json_object_del(names, "kind");
    }
    const char *name;
    json_object_foreach(names, name, unused) pairing_require(&pairing, name);
    json_decref(names);
    return pairing;
}

static bool key_differs(const Pairing *pairing, size_t key, size_t left, size_t right) {
    const uint64_t *codes = pairing->codes + key * codes_per_key(pairing);
    uint64_t a = codes[left], b = codes[pairing->left->count + right];
    return a != b && a != LIKE_ANY && b != LIKE_ANY;
}

bool pairing_holds(const Pairing *pairing, size_t left, size_t right) {
    for (size_t key = 0; key < pairing->keys; key++) {
        if (key_differs(pairing, key, left, right)) return false;
    }
    return true;
}

size_t pairing_distance(const Pairing *pairing, size_t left, size_t right, Text *names) {
    size_t distance = 0;
    for (size_t key = 0; key < pairing->keys; key++) {
        if (!key_differs(pairing, key, left, right)) continue;
        const char *name = json_string_value(json_array_get(pairing->names, key));
        if (names) text_printf(names, "%s%s", distance ? ", " : "", name);
        distance++;
    }
    return distance;
}

void pairing_free(Pairing *pairing) {
    free(pairing->codes);
    json_decref(pairing->names);
    *pairing = (Pairing){0};
}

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

json_t *varying_fields(const Results *results) {
    json_t *names = setting_names(results), *fields = json_object(), *unused;
    const char *name;
    json_object_foreach(names, name, unused) {
        if (row_field_varies(results, name, true) && (row_field_varies(results, name, false) ||
                                                      separates_points_of_one_run(results, name))) {
            json_object_set_new(fields, name, json_null());
        }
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
