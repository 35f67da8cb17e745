#include "base/io/fields.h"

#include "base/text.h"

#include <math.h>
#include <string.h>

void int_list_add(IntList *list, int32_t value) {
    if (list->count == list->capacity) {
        list->items = grow(list->items, &list->capacity, list->count + 1, sizeof value);
    }
    list->items[list->count++] = value;
}

void int_list_append(IntList *list, const int32_t *values, size_t count) {
    if (count == 0) return;
    list->items = grow(list->items, &list->capacity, list->count + count, sizeof *values);
    memcpy(list->items + list->count, values, count * sizeof *values);
    list->count += count;
}

void int_list_free(IntList *list) {
    free(list->items);
    *list = (IntList){0};
}

json_t *field(const json_t *object, const char *key) {
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

const char *field_among(const json_t *object, const char *const *keys) {
    while (*keys && !field(object, *keys)) keys++;
    return *keys;
}

static bool is_whole(const json_t *value, double low, double high) {
    double number = json_number_value(value);
    return json_is_number(value) && number >= low && number <= high && number == floor(number);
}

static ShortText shown(const json_t *value) {
    ShortText text;
    char *json = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    bool cut = json && strlen(json) > sizeof text.text - 4;
    snprintf(text.text, sizeof text.text, "%.28s%s", json ? json : "?", cut ? "..." : "");
    free(json);
    return text;
}

bool field_int(const json_t *object, const char *key, int low, int high, int *value, Error *err) {
    const json_t *member = field(object, key);
    if (!member) return true;
    if (!is_whole(member, low, high)) {
        return error_input(err, "%s must be a whole number from %d to %d, not %s", key, low, high,
                           shown(member).text);
    }
    *value = (int)json_number_value(member);
    return true;
}

bool field_real(const json_t *object, const char *key, double low, double high, double *value,
                Error *err) {
    const json_t *member = field(object, key);
    if (!member) return true;
    double number = json_number_value(member);
    if (!json_is_number(member) || number < low || number > high) {
        return error_input(err, "%s must be a number from %g to %g, not %s", key, low, high,
                           shown(member).text);
    }
    *value = number;
    return true;
}

bool field_name(const json_t *object, const char *key, char **value, Error *err) {
    const json_t *member = field(object, key);
    if (!member) return true;
    const char *text = json_string_value(member);
    char *name;
    if (text && strlen(text) == json_string_length(member)) {
        name = string_copy(text);
    } else if (json_is_integer(member)) {
        name = string_format("%lld", (long long)json_integer_value(member));
    } else if (is_whole(member, -0x1p53, 0x1p53)) {
        name = string_format("%.0f", json_number_value(member));
    } else {
        return error_input(err, "%s must be %s, not %s", key,
                           text ? "free of NUL characters" : "text or a whole number",
                           shown(member).text);
    }
    free(*value);
    *value = name;
    return true;
}

bool field_ints(const json_t *object, const char *key, IntList *list, Error *err) {
    const json_t *array = field(object, key);
    if (!array) return true;
    if (!json_is_array(array)) {
        return error_input(err, "%s must be a list of whole numbers, not %s", key,
                           shown(array).text);
    }
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!is_whole(item, 0, INT32_MAX)) {
            return error_input(err, "%s[%zu] must be a whole number from 0 to %d, not %s", key, i,
                               INT32_MAX, shown(item).text);
        }
        int_list_add(list, (int32_t)json_number_value(item));
    }
    return true;
}
