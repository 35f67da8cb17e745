// Words as people type them, in a file or on the command line.
#pragma once

#include "base/text.h"

// The whole word must be a number within the limits, which are included.
bool parse_int(const char *word, int64_t min, int64_t max, int64_t *value, Error *err);
bool parse_real(const char *word, double min, double max, double *value, Error *err);

// Whatever the letter case, and with '-' or a space for '_'.
bool word_is(const char *word, const char *name);

// Finds what a misspelt word meant: `Nearest nearest = {.word = word}`, then offer each name.
typedef struct {
    const char *word, *best;
    size_t distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *name);
// Adds "; did you mean ...?" to the message, if a name came close.
void nearest_suggest(const Nearest *nearest, const char *prefix, Error *err);
