// What a Tokenizer is made of, for the files that build one.
#pragma once

#include "traces/tokenizer/added.h"
#include "traces/tokenizer/splitter.h"
#include "traces/tokenizer/tokenizer.h"

// In the order in which text passes through them.
struct Tokenizer {
    AddedTokens raw_tokens;
    Normalizer normalizer;
    AddedTokens normalized_tokens;
    Splitter splitter;
    Bpe bpe;
    IntList before_prompt, after_prompt;

    Vocabulary added; // the text of both kinds of added token
    TokenizerNotes notes;
};

Tokenizer *tokenizer_new(void);
// `definition` is an entry of added_tokens in tokenizer.json or added_tokens_decoder in its config.
bool tokenizer_add_token(Tokenizer *tokenizer, int64_t id, const json_t *definition, Error *err);

// These fill a new tokenizer. `config` is tokenizer_config.json.
bool read_tokenizer_json(Tokenizer *tokenizer, const json_t *definition, Error *err);
bool read_tiktoken(Tokenizer *tokenizer, const char *path, const json_t *config, Error *err);
