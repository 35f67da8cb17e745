// The words of a figure or of a paper's table. Returned values are the caller's.
#pragma once

#include "base/json.h"
#include "base/text.h"

char *field_words(const char *field); // "draft length"
char *axis_label(const char *field);  // "draft length (tokens)"
// Whether two figures can share an axis.
bool same_unit(const char *a, const char *b);
// A path becomes its last part; any other value stays.
json_t *shown_value(const char *field, json_t *value);

// The user's names for values, settings and figures. A zeroed value is empty.
typedef struct {
    json_t *given, *used;
} Names;

bool names_add(Names *names, const char *assignment, Error *err); // "OLD=NEW"
// The user's name for `old`, or else `usual`, which this takes over. `names` may be NULL.
char *names_show(Names *names, const char *old, char *usual);
// A value as text, or the user's name for that.
char *names_show_value(Names *names, const json_t *value);
// A line of warning for each name that was never asked for.
void names_list_unused(const Names *names, Text *out);
void names_free(Names *names);
