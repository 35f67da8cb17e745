// Where a request wants its reply to end.
#pragma once

#include "traces/tokenizer/tokenizer.h"

enum { MAX_STOPS = 64 };

typedef struct {
    int max_tokens; // 0 where the request does not say
    json_t *texts;  // an array, or NULL
    IntList tokens;
} Stops;

// Reads max_tokens, stop and stop_token_ids, under any of their names.
bool stops_read(Stops *stops, const json_t *request, Error *err);
// As a token where the tokenizer has it as one, else as text.
void stops_add(Stops *stops, const Tokenizer *tokenizer, const char *text);
bool stops_has_token(const Stops *stops, int32_t token);
// The tokens of a reply up to the one that completes a stop, which engines keep too. Only texts
// need the tokenizer.
int stops_cut(const Stops *stops, const Tokenizer *tokenizer, const int32_t *reply, int length);
// The bytes of `text` that come before any stop.
size_t stops_text_length(const Stops *stops, const Text *text);
void stops_free(Stops *stops);

// The name of the next setting of the request, from `*index` on, that would change the sampling
// and that a trace cannot hold; or NULL.
const char *next_unapplied(const json_t *request, size_t *index);
