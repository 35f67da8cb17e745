// A model's byte-level BPE tokenizer. It gives the ids that Hugging Face's `tokenizers` gives.
// Encoding uses scratch memory inside the tokenizer, so one thread encodes at a time.
#pragma once

#include "base/io/fields.h"
#include "traces/tokenizer/vocabulary.h"

enum { MAX_TOKENIZER_BYTES = 256 << 20, MAX_VOCABULARY = 1 << 22 };

typedef struct Tokenizer Tokenizer;

// From a model's folder (or a config file in it): tokenizer.json, or Kimi's tiktoken.model.
// NULL, and an error that names it, for a kind of tokenizer that is not supported.
Tokenizer *tokenizer_open(const char *model_path, Error *err);
Tokenizer *tokenizer_from_json(const json_t *definition, Error *err); // a parsed tokenizer.json
void tokenizer_close(Tokenizer *tokenizer);                           // safe on NULL

// Appends the ids of UTF-8 text. Text that spells an added token becomes that token.
bool tokenizer_encode(Tokenizer *tokenizer, const char *text, size_t length, IntList *ids,
                      Error *err);
// The same, with the tokens that the tokenizer puts around a prompt (add_special_tokens=True).
bool tokenizer_encode_prompt(Tokenizer *tokenizer, const char *text, size_t length, IntList *ids,
                             Error *err);
// Appends valid UTF-8, special tokens included: part of a character, and an id that has no token,
// become U+FFFD. The text may hold control characters, NUL among them.
void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, size_t count, Text *text);

int tokenizer_size(const Tokenizer *tokenizer);                       // the largest id plus one
int32_t tokenizer_find(const Tokenizer *tokenizer, const char *text); // one whole token's id, or -1
Bytes tokenizer_first_added(const Tokenizer *tokenizer, Bytes text);  // empty if it spells none

// What the model's other files say about its tokenizer. Each is "" where they say nothing.
typedef struct {
    char *begin_token, *end_token;
    const char *chat_template;          // the default among `templates`
    json_t *templates, *special_tokens; // texts by name, such as "tool_use" and "pad_token"
} TokenizerNotes;

const TokenizerNotes *tokenizer_notes(const Tokenizer *tokenizer);
// Sets the member `name` to the text of the file.
bool template_file_read(json_t *templates, const char *name, const char *path, Error *err);
