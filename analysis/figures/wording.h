// The words of a figure, and the room that they take. Returned values are the caller's.
#pragma once

#include "base/json.h"
#include "base/text.h"

// Stands for the value of a setting that had no part in a run.
#define NOT_USED "(not used)"

char *field_words(const char *field); // "draft length"
char *axis_label(const char *field);  // "draft length (tokens)"
// A path becomes its last part; any other value stays.
json_t *shown_value(const char *field, json_t *value);
// "batch size 8, padding: padded", over those of `fields` (an array) that `keys` has.
char *keys_described(const json_t *keys, const json_t *fields);
// The values alone: "8, padded".
char *keys_listed(const json_t *keys, const json_t *fields);

// Of UTF-8; returns its bytes.
size_t next_character(const char *text, int32_t *code);
// In points, for the widest of the usual sans-serif fonts.
double text_width(const char *text, double font_size);
// With control characters as escapes, and without its middle if it is wider than `width`.
char *text_fitted(const char *text, double font_size, double width);
// Appends lines no wider than `width` to the array, broken at spaces.
void text_wrap(const char *text, double font_size, double width, json_t *lines);
