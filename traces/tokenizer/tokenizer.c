#include "base/io/unicode.h"
#include "traces/tokenizer/parts.h"

#include <string.h>

Tokenizer *tokenizer_new(void) {
    Tokenizer *tokenizer = NEW(Tokenizer, 1);
    tokenizer->notes = (TokenizerNotes){.begin_token = string_copy(""),
                                        .end_token = string_copy(""),
                                        .chat_template = "",
                                        .templates = json_object(),
                                        .special_tokens = json_object()};
    return tokenizer;
}

void tokenizer_close(Tokenizer *tokenizer) {
    if (!tokenizer) return;
    added_free(&tokenizer->raw_tokens);
    normalizer_free(&tokenizer->normalizer);
    added_free(&tokenizer->normalized_tokens);
    splitter_free(&tokenizer->splitter);
    bpe_free(&tokenizer->bpe);
    int_list_free(&tokenizer->before_prompt);
    int_list_free(&tokenizer->after_prompt);
    vocabulary_free(&tokenizer->added);
    free(tokenizer->notes.begin_token);
    free(tokenizer->notes.end_token);
    json_decref(tokenizer->notes.templates);
    json_decref(tokenizer->notes.special_tokens);
    free(tokenizer);
}

bool tokenizer_add_token(Tokenizer *tokenizer, int64_t id, const json_t *definition, Error *err) {
    const json_t *text = field(definition, "content");
    if (!json_is_string(text)) return error_input(err, "an added token has no content");
    Bytes content = {json_string_value(text), json_string_length(text)};
    if (!vocabulary_add(&tokenizer->added, id, content, err)) return false;
    AddedToken token = {.id = (int32_t)id,
                        .single_word = json_is_true(field(definition, "single_word")),
                        .lstrip = json_is_true(field(definition, "lstrip")),
                        .rstrip = json_is_true(field(definition, "rstrip"))};
    bool normalized = json_is_true(field(definition, "normalized"));
    if (normalized && !normalizer_apply(&tokenizer->normalizer, &content, err)) return false;
    added_insert(normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens, content,
                 token);
    return true;
}

typedef bool Encoder(Tokenizer *tokenizer, Bytes text, IntList *ids, Error *err);

static bool encode_around(Tokenizer *tokenizer, const AddedTokens *added, Encoder *between,
                          Bytes text, IntList *ids, Error *err) {
    for (const char *done = text.data; done < text.data + text.length;) {
        Bytes span;
        int32_t id = added_find(added, text, done, &span);
        if (!between(tokenizer, (Bytes){done, span.data - done}, ids, err)) return false;
        if (id != NO_TOKEN) int_list_add(ids, id);
        done = span.data + span.length;
    }
    return true;
}

static bool encode_words(Tokenizer *tokenizer, Bytes text, IntList *ids, Error *err) {
    return splitter_encode(&tokenizer->splitter, text, &tokenizer->bpe, ids, err);
}

static bool encode_normalized(Tokenizer *tokenizer, Bytes text, IntList *ids, Error *err) {
    return normalizer_apply(&tokenizer->normalizer, &text, err) &&
           encode_around(tokenizer, &tokenizer->normalized_tokens, encode_words, text, ids, err);
}

bool tokenizer_encode(Tokenizer *tokenizer, const char *text, size_t length, IntList *ids,
                      Error *err) {
    if (length == 0) return true;
    if (!utf8_is_valid(text, length)) return error_input(err, "the text is not valid UTF-8");
    return encode_around(tokenizer, &tokenizer->raw_tokens, encode_normalized,
                         (Bytes){text, length}, ids, err);
}

bool tokenizer_encode_prompt(Tokenizer *tokenizer, const char *text, size_t length, IntList *ids,
                             Error *err) {
    int_list_append(ids, tokenizer->before_prompt.items, tokenizer->before_prompt.count);
    if (!tokenizer_encode(tokenizer, text, length, ids, err)) return false;
    int_list_append(ids, tokenizer->after_prompt.items, tokenizer->after_prompt.count);
    return true;
}

void tokenizer_decode(const Tokenizer *tokenizer, const int32_t *ids, size_t count, Text *text) {
    Text bytes = {0};
    for (size_t i = 0; i < count; i++) {
        Bytes token = vocabulary_token(&tokenizer->added, ids[i]);
        if (token.length == 0) token = vocabulary_token(&tokenizer->bpe.vocabulary, ids[i]);
        if (token.length == 0) text_append(&bytes, REPLACEMENT_CHARACTER);
        text_append_bytes(&bytes, token.data, token.length);
    }
    utf8_append_repaired(text, text_string(&bytes), bytes.length);
    text_free(&bytes);
}

int tokenizer_size(const Tokenizer *tokenizer) {
    return max_int((int)tokenizer->added.size, (int)tokenizer->bpe.vocabulary.size);
}

int32_t tokenizer_find(const Tokenizer *tokenizer, const char *text) {
    Bytes token = {text, strlen(text)};
    int32_t id = vocabulary_find(&tokenizer->added, token);
    return id != NO_TOKEN ? id : vocabulary_find(&tokenizer->bpe.vocabulary, token);
}

Bytes tokenizer_first_added(const Tokenizer *tokenizer, Bytes text) {
    Bytes raw, normalized;
    added_find(&tokenizer->raw_tokens, text, text.data, &raw);
    added_find(&tokenizer->normalized_tokens, text, text.data, &normalized);
    return raw.data <= normalized.data ? raw : normalized;
}

const TokenizerNotes *tokenizer_notes(const Tokenizer *tokenizer) {
    return &tokenizer->notes;
}
