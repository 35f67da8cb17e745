// Small additions to Jansson.
#pragma once

#include "base/error.h"

#include <jansson.h>

// The object in a file of at most `limit` bytes, or NULL and an error that names file and line.
json_t *json_read_object(const char *path, size_t limit, Error *err);

// Setters. A number that is not finite, and NULL text, become null.
void json_put_text(json_t *object, const char *key, const char *value);
void json_put_int(json_t *object, const char *key, int64_t value);
void json_put_real(json_t *object, const char *key, double value);
void json_put_bool(json_t *object, const char *key, bool value);

// Getters, with a fallback for a member that is absent or of another type.
const char *json_text_or(const json_t *object, const char *key, const char *fallback);
int64_t json_int_or(const json_t *object, const char *key, int64_t fallback);
double json_real_or(const json_t *object, const char *key, double fallback);
