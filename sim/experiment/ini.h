// The syntax of an ini file, as people type it. See docs/experiments.md.
#pragma once

#include "base/text.h"

enum { MAX_INI_BYTES = 1 << 20 };

typedef struct {
    char *section; // "" above the first heading
    int section_line;
    char *key;
    Text value; // without comments; a newline parts the lines of a continued value
    int line;
} IniEntry;

// A zeroed value is empty.
typedef struct {
    IniEntry *entries;
    size_t count, capacity;
} Ini;

// Reads the file as UTF-8 with plain newlines, whatever its byte order mark and line ends.
bool ini_read_text(const char *path, Text *text, Error *err);
// `path` is for messages.
bool ini_parse(Ini *ini, const char *text, const char *path, Error *err);
void ini_free(Ini *ini);

// The length of the leading part of `text` that holds none of `stops` outside quotes. A quote opens
// only at the start of a word, so that an apostrophe is plain text.
size_t ini_span(const char *text, const char *stops);
// The first `length` bytes without surrounding space and quotes, for the caller to free.
char *ini_unquote(const char *text, size_t length);
