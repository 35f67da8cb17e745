// Characters of UTF-8 text.
#pragma once

#include "base/text.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

bool utf8_is_valid(const char *text, size_t length);
// Appends `bytes` with U+FFFD in place of each sequence that is broken or cut short.
void utf8_append_repaired(Text *text, const char *bytes, size_t length);
void utf8_append(Text *text, int32_t character);

// These take valid text. The first two move `*at` over the character that they return.
int32_t utf8_next(const char **at, const char *end);
int32_t utf8_previous(const char *start, const char **at);
const char *utf8_skip_space(const char *start, const char *end);
const char *utf8_skip_space_back(const char *start, const char *end);

bool unicode_is_word(int32_t character); // as \w
