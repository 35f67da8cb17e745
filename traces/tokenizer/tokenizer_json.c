// Reads Hugging Face's tokenizer.json.
#include "base/io/unicode.h"
#include "traces/tokenizer/parts.h"

#include <string.h>

// The file spells each byte as a visible character: itself where it is one, and otherwise the next
// free one from U+0100. Returns the byte, or -1 for a character that spells none.
static int byte_of(int32_t character) {
    enum {
        FIRST_STAND_IN = 0x100,
        CONTROLS = '!',
        HIGH_CONTROLS = 0xA1 - 0x7F,
        SOFT_HYPHEN = 0xAD
    };
    if (character < FIRST_STAND_IN) {
        bool visible = (character >= '!' && character <= '~') || character >= 0xA1;
        return visible && character != SOFT_HYPHEN ? character : -1;
    }
    int index = character - FIRST_STAND_IN;
    if (index < CONTROLS) return index;
    if (index < CONTROLS + HIGH_CONTROLS) return 0x7F + index - CONTROLS;
    return index == CONTROLS + HIGH_CONTROLS ? SOFT_HYPHEN : -1;
}

static bool append_bytes_of(Text *bytes, Bytes spelling) {
    for (const char *at = spelling.data, *end = at + spelling.length; at < end;) {
        int value = byte_of(utf8_next(&at, end));
        if (value < 0) return false;
        char byte = (char)value;
        text_append_bytes(bytes, &byte, 1);
    }
    return true;
}

// BPE cannot produce a token that is not spelt in bytes. Special tokens are often listed so.
static bool read_vocabulary(Vocabulary *vocabulary, json_t *tokens, Error *err) {
    if (!json_is_object(tokens)) return error_input(err, "the model has no vocab");
    Text bytes = {0};
    bool ok = true;
    for (void *at = json_object_iter(tokens); ok && at; at = json_object_iter_next(tokens, at)) {
        Bytes spelling = {json_object_iter_key(at), strlen(json_object_iter_key(at))};
        const json_t *id = json_object_iter_value(at);
        text_clear(&bytes);
        if (!append_bytes_of(&bytes, spelling)) continue;
        ok = vocabulary_add(vocabulary, json_is_integer(id) ? json_integer_value(id) : -1,
                            (Bytes){bytes.data, bytes.length}, err);
    }
    text_free(&bytes);
    return ok;
}

static Bytes string_bytes(const json_t *string) {
    if (!json_is_string(string)) return (Bytes){"", 0};
    return (Bytes){json_string_value(string), json_string_length(string)};
}

// A merge is ["left", "right"], or "left right" in older files.
static void merge_sides(const json_t *entry, Bytes *left, Bytes *right) {
    *left = string_bytes(json_array_get(entry, 0));
    *right = string_bytes(json_array_get(entry, 1));
    Bytes both = string_bytes(entry);
    const char *space = memchr(both.data, ' ', both.length);
    if (!space) return;
    *left = (Bytes){both.data, space - both.data};
    *right = (Bytes){space + 1, both.length - left->length - 1};
}

static bool read_merge(Bpe *bpe, const json_t *entry, uint32_t rank, Text *bytes) {
    Bytes left, right;
    merge_sides(entry, &left, &right);
    text_clear(bytes);
    bool spelt = append_bytes_of(bytes, left);
    size_t split = bytes->length;
    if (!spelt || !append_bytes_of(bytes, right)) return true; // it can never apply
    const char *start = text_string(bytes);
    Merge merge = {
        .left = vocabulary_find(&bpe->vocabulary, (Bytes){start, split}),
        .right = vocabulary_find(&bpe->vocabulary, (Bytes){start + split, bytes->length - split}),
        .merged = vocabulary_find(&bpe->vocabulary, (Bytes){start, bytes->length}),
        .rank = rank};
    if (merge.left == NO_TOKEN || merge.right == NO_TOKEN || merge.merged == NO_TOKEN) return false;
    bpe_add_merge(bpe, merge);
    return true;
}

static bool check_model(const json_t *model, Error *err) {
    const char *type = json_text_or(model, "type", field(model, "merges") ? "BPE" : "unnamed");
    if (!string_equals(type, "BPE")) {
        return error_input(err, "the tokenizer model \"%s\" is not supported", type);
    }
    const char *option = NULL;
    if (json_real_or(model, "dropout", 0) != 0) option = "dropout";
    if (*json_text_or(model, "continuing_subword_prefix", "")) option = "continuing_subword_prefix";
    if (*json_text_or(model, "end_of_word_suffix", "")) option = "end_of_word_suffix";
    return !option || error_input(err, "BPE with %s is not supported", option);
}

// These options matter only to a byte that has no token.
static bool check_missing_bytes(const Bpe *bpe, const json_t *model, int32_t unknown, Error *err) {
    bool fused = unknown != NO_TOKEN && json_is_true(field(model, "fuse_unk"));
    if (!fused && !json_is_true(field(model, "byte_fallback"))) return true;
    for (size_t i = 0; i < COUNT_OF(bpe->byte_tokens); i++) {
        if (bpe->byte_tokens[i] != unknown) continue;
        return error_input(err, "BPE with %s is not supported",
                           fused ? "fuse_unk" : "byte_fallback");
    }
    return true;
}

static bool read_model(Tokenizer *tokenizer, const json_t *model, Error *err) {
    Bpe *bpe = &tokenizer->bpe;
    if (!read_vocabulary(&bpe->vocabulary, field(model, "vocab"), err)) return false;
    const json_t *merges = field(model, "merges");
    size_t count = json_array_size(merges), read = 0;
    int32_t unknown = tokenizer_find(tokenizer, json_text_or(model, "unk_token", ""));
    bpe_prepare(bpe, count, unknown);
    bpe->ignore_merges = json_is_true(field(model, "ignore_merges"));
    Text bytes = {0};
    while (read < count && read_merge(bpe, json_array_get(merges, read), read + 1, &bytes)) read++;
    text_free(&bytes);
    if (read < count) return error_input(err, "merges[%zu] names a token outside the vocab", read);
    return check_missing_bytes(bpe, model, unknown, err);
}

static bool read_template(Tokenizer *tokenizer, const json_t *definition, Error *err) {
    const json_t *pieces = field(definition, "single");
    IntList *side = &tokenizer->before_prompt;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (field(piece, "Sequence")) side = &tokenizer->after_prompt;
        const char *name = json_text_or(field(piece, "SpecialToken"), "id", "");
        const json_t *token = field(field(definition, "special_tokens"), name);
        if (!field_ints(token, "ids", side, err)) return false;
    }
    return true;
}

static bool read_post_processor(Tokenizer *tokenizer, const json_t *definition, Error *err) {
    const char *type = json_text_or(definition, "type", "");
    if (!definition || string_equals(type, "ByteLevel")) return true; // it changes offsets only
    if (string_equals(type, "TemplateProcessing")) return read_template(tokenizer, definition, err);
    if (!string_equals(type, "Sequence")) {
        return error_input(err, "the post-processor \"%s\" is not supported", type);
    }
    const json_t *parts = field(definition, "processors");
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(parts); i++) {
        ok = read_post_processor(tokenizer, json_array_get(parts, i), err);
    }
    return ok;
}

bool read_tokenizer_json(Tokenizer *tokenizer, const json_t *definition, Error *err) {
    const json_t *model = field(definition, "model"), *added = field(definition, "added_tokens");
    if (!check_model(model, err) ||
        !normalizer_read(&tokenizer->normalizer, field(definition, "normalizer"), err) ||
        !splitter_read(&tokenizer->splitter, field(definition, "pre_tokenizer"), err)) {
        return false;
    }
    if (!tokenizer->splitter.byte_level) {
        return error_input(err, "BPE without ByteLevel (as in SentencePiece) is not supported");
    }
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        if (!tokenizer_add_token(tokenizer, json_int_or(token, "id", -1), token, err)) return false;
    }
    return read_model(tokenizer, model, err) &&
           read_post_processor(tokenizer, field(definition, "post_processor"), err);
}

Tokenizer *tokenizer_from_json(const json_t *definition, Error *err) {
    Tokenizer *tokenizer = tokenizer_new();
    if (read_tokenizer_json(tokenizer, definition, err)) return tokenizer;
    tokenizer_close(tokenizer);
    return NULL;
}
