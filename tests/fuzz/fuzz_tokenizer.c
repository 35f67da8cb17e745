// The input is a tokenizer.json, a line end, and text for it to encode.
#include "base/io/unicode.h"
#include "tests/fuzz/input.h"
#include "traces/tokenizer/tokenizer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *start = (const char *)data, *end = start + size;
    const char *line_end = memchr(start, '\n', size);
    if (!line_end) return 0;
    json_t *definition = json_loadb(start, line_end - start, JSON_ALLOW_NUL, NULL);
    Error err;
    Tokenizer *tokenizer = tokenizer_from_json(definition, &err);
    json_decref(definition);
    IntList ids = {0};
    Text text = {0};
    if (tokenizer && tokenizer_encode_prompt(tokenizer, line_end, end - line_end, &ids, &err)) {
        tokenizer_decode(tokenizer, ids.items, ids.count, &text);
        if (!utf8_is_valid(text_string(&text), text.length)) abort();
    }
    text_free(&text);
    int_list_free(&ids);
    tokenizer_close(tokenizer);
    return 0;
}
