// A regular expression in Oniguruma's syntax, which is the engine that `tokenizers` uses.
#pragma once

#include "base/json.h"
#include "traces/tokenizer/vocabulary.h"

typedef struct Pattern Pattern;

Pattern *pattern_new(const char *expression, Error *err);
// From {"Regex": ...} or {"String": ...}.
Pattern *pattern_from_json(const json_t *definition, Error *err);
void pattern_free(Pattern *pattern); // safe on NULL

// Cuts `text` into matches and the stretches between them, and visits each in order.
typedef bool SegmentVisitor(void *context, Bytes segment, bool is_match, Error *err);
bool pattern_segments(Pattern *pattern, Bytes text, SegmentVisitor *visit, void *context,
                      Error *err);
