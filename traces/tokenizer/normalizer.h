// The "normalizer" of tokenizer.json: steps that rewrite text before it is split.
#pragma once

#include "traces/tokenizer/pattern.h"

enum { MAX_TOKENIZER_STEPS = 32 };

typedef struct NormalizerStep NormalizerStep;

struct NormalizerStep {
    bool (*apply)(const NormalizerStep *step, Bytes text, Text *out, Error *err);
    int options;      // of the normal form, or the sides to strip
    Pattern *pattern; // to replace
    char *content;    // to prepend, or to replace with
};

typedef struct {
    NormalizerStep steps[MAX_TOKENIZER_STEPS];
    size_t count;
    Text buffers[2];
} Normalizer;

// Appends the steps of `definition`, which may be NULL.
bool normalizer_read(Normalizer *normalizer, const json_t *definition, Error *err);
// Points `text` at the result, which is valid until the next call.
bool normalizer_apply(Normalizer *normalizer, Bytes *text, Error *err);
void normalizer_free(Normalizer *normalizer);
