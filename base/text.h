// Growing strings and small text helpers. Returned strings are the caller's to free.
#pragma once

#include "base/memory.h"

BEGIN_C_LINKAGE

typedef struct {
    char *data; // NUL-terminated once anything was appended
    size_t length, capacity;
} Text;

void text_append_bytes(Text *text, const char *bytes, size_t length);
void text_append(Text *text, const char *string);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2);
// With no more digits than reading it back needs.
void text_append_real(Text *text, double value);
const char *text_string(const Text *text) NEVER_NULL;
void text_clear(Text *text);
// Hands the string over and leaves `text` empty.
char *text_take(Text *text) NEVER_NULL;
void text_free(Text *text);

char *string_copy(const char *string) NEVER_NULL;
char *string_format(const char *format, ...) PRINTF_LIKE(1) NEVER_NULL;
// NULL equals only NULL.
bool string_equals(const char *a, const char *b);
bool string_starts_with(const char *string, const char *prefix);
bool string_ends_with(const char *string, const char *suffix);
// Insertions, deletions and replacements between two words, whatever their letter case.
size_t string_distance(const char *a, const char *b);

// A value, so that `byte_size(n).text` can stand in a printf call.
typedef struct {
    char text[32];
} ShortText;

ShortText byte_size(double bytes); // "1.50 GiB"

END_C_LINKAGE
