#include "base/json.h"

#include "base/file.h"

#include <math.h>

json_t *json_read_object(const char *path, size_t limit, Error *err) {
    static const char byte_order_mark[] = "\xEF\xBB\xBF";
    Text text = {0};
    json_t *object = NULL;
    if (file_read(path, limit, &text, err)) {
        size_t skip =
            string_starts_with(text.data, byte_order_mark) ? sizeof byte_order_mark - 1 : 0;
        json_error_t cause;
        object = json_loadb(text.data + skip, text.length - skip, JSON_ALLOW_NUL, &cause);
        if (!object) {
            error_set(err, ERROR_INPUT, "%s:%d: not valid JSON: %s", path, cause.line, cause.text);
        } else if (!json_is_object(object)) {
            error_set(err, ERROR_INPUT, "%s:1: expected a JSON object", path);
            json_decref(object);
            object = NULL;
        }
    }
    text_free(&text);
    return object;
}

// A path need not be UTF-8, but JSON text must be.
static json_t *text_or_ascii(const char *value) {
    json_t *string = json_string(value);
    if (string) return string;
    char *ascii = string_copy(value);
    for (char *byte = ascii; *byte; byte++) {
        if (*byte & 0x80) *byte = '?';
    }
    string = json_string(ascii);
    free(ascii);
    return string;
}

void json_put_text(json_t *object, const char *key, const char *value) {
    json_object_set_new(object, key, value ? text_or_ascii(value) : json_null());
}

void json_put_int(json_t *object, const char *key, int64_t value) {
    json_object_set_new(object, key, json_integer(value));
}

void json_put_real(json_t *object, const char *key, double value) {
    json_object_set_new(object, key, isfinite(value) ? json_real(value) : json_null());
}

void json_put_bool(json_t *object, const char *key, bool value) {
    json_object_set_new(object, key, json_boolean(value));
}

const char *json_text_or(const json_t *object, const char *key, const char *fallback) {
    const char *value = json_string_value(json_object_get(object, key));
    return value ? value : fallback;
}

int64_t json_int_or(const json_t *object, const char *key, int64_t fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

double json_real_or(const json_t *object, const char *key, double fallback) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : fallback;
}
