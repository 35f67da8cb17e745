// Reads tiktoken.model, which Kimi and Moonlight ship in place of tokenizer.json. Each line is a
// token in base64 and its rank, which is also its id.
#include "base/io/reader.h"
#include "traces/tokenizer/parts.h"

#include <string.h>

// These models keep their pattern in Python code, not in a data file.
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define WORD(letters) "[^\\r\\n\\p{L}\\p{N}]?" letters "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
#define KIMI_WORDS                                                                                 \
    "[\\p{Han}]+|" WORD(UPPER "*" LOWER "+") "|" WORD(                                             \
        UPPER "+" LOWER "*") "|\\p{N}{1,3}|"                                                       \
                             " ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

enum { MAX_TOKEN_BYTES = 1024 };

static bool read_rank(Vocabulary *vocabulary, const char *line, Error *err) {
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    char token[MAX_TOKEN_BYTES];
    size_t length = 0;
    unsigned bits = 0, bit_count = 0;
    for (const char *digit; *line && (digit = strchr(digits, *line)); line++) {
        bits = bits << 6 | (unsigned)(digit - digits);
        bit_count += 6;
        if (bit_count < 8) continue;
        if (length == sizeof token) break;
        bit_count -= 8;
        token[length++] = (char)(bits >> bit_count);
    }
    line += strspn(line, "=");
    char *end;
    long long rank = strtoll(line, &end, 10);
    if (*line != ' ' || end == line || *end) {
        return error_input(err, "expected a token of at most %d bytes in base64, and its rank",
                           MAX_TOKEN_BYTES);
    }
    return vocabulary_add(vocabulary, rank, (Bytes){token, length}, err);
}

static bool read_ranks(Vocabulary *vocabulary, const char *path, Error *err) {
    Reader reader;
    if (!reader_open(&reader, path, err)) return false;
    bool ok = true;
    while (ok && reader_line(&reader, err)) {
        if (reader.text.length == 0) continue;
        ok = read_rank(vocabulary, reader.text.data, err) || reader_blame(&reader, err);
    }
    ok = ok && !reader.failed;
    reader_close(&reader);
    return ok;
}

// Any two tokens that spell a third merge, at the third's rank.
static void derive_merges(Bpe *bpe) {
    const Vocabulary *vocabulary = &bpe->vocabulary;
    Merge *merges = NULL;
    size_t count = 0, capacity = 0;
    for (int32_t id = 0; (size_t)id < vocabulary->size; id++) {
        Bytes token = vocabulary_token(vocabulary, id);
        for (size_t split = 1; split < token.length; split++) {
            Bytes rest = {token.data + split, token.length - split};
            int32_t left = vocabulary_find(vocabulary, (Bytes){token.data, split});
            int32_t right = left == NO_TOKEN ? NO_TOKEN : vocabulary_find(vocabulary, rest);
            if (right == NO_TOKEN) continue;
            merges = grow(merges, &capacity, count + 1, sizeof *merges);
            merges[count++] = (Merge){.left = left, .right = right, .merged = id, .rank = id + 1};
        }
    }
    bpe_prepare(bpe, count, NO_TOKEN);
    for (size_t i = 0; i < count; i++) bpe_add_merge(bpe, merges[i]);
    bpe->ignore_merges = true;
    free(merges);
}

bool read_tiktoken(Tokenizer *tokenizer, const char *path, const json_t *config, Error *err) {
    const char *class = json_text_or(config, "tokenizer_class", "unnamed");
    if (!string_equals(class, "TikTokenTokenizer")) {
        return error_input(err, "%s: the tokenizer class \"%s\" is not supported", path, class);
    }
    if (!read_ranks(&tokenizer->bpe.vocabulary, path, err)) return false;
    derive_merges(&tokenizer->bpe);
    const char *id;
    json_t *token, *added = field(config, "added_tokens_decoder");
    json_object_foreach(added, id, token) {
        if (tokenizer_add_token(tokenizer, strtoll(id, NULL, 10), token, err)) continue;
        return error_prefix(err, "%s: added_tokens_decoder", path);
    }
    return splitter_add(&tokenizer->splitter, KIMI_WORDS, SPLIT_ISOLATED, err);
}
