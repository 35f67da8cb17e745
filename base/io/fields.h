// Checked members of a user's JSON record. Null counts as absent, and errors name the member.
#pragma once

#include "base/json.h"

typedef struct {
    int32_t *items;
    size_t count, capacity;
} IntList;

void int_list_add(IntList *list, int32_t value);
void int_list_append(IntList *list, const int32_t *values, size_t count);
void int_list_free(IntList *list);

// NULL where the member is absent or null, or `object` or `key` is NULL.
json_t *field(const json_t *object, const char *key);
// The first of `keys`, which end with NULL, that `object` has; else NULL.
const char *field_among(const json_t *object, const char *const *keys);
#define FIELD_AMONG(object, ...) field_among(object, (const char *const[]){__VA_ARGS__, NULL})
// The value of that member, or NULL.
#define FIRST_FIELD(object, ...) field(object, FIELD_AMONG(object, __VA_ARGS__))

// These leave `value` alone where the member is absent. 7.0 passes for 7, as pandas writes it.
bool field_int(const json_t *object, const char *key, int low, int high, int *value, Error *err);
bool field_real(const json_t *object, const char *key, double low, double high, double *value,
                Error *err);
// Text, or a whole number as text. Replaces and frees the old `value`.
bool field_name(const json_t *object, const char *key, char **value, Error *err);
// Appends a list of whole numbers from 0 up, such as token ids.
bool field_ints(const json_t *object, const char *key, IntList *list, Error *err);
