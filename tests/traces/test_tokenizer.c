#include "tests/support/scratch.h"
#include "traces/tokenizer/tokenizer.h"

#define MODEL "tests/data/text/model"

static json_t *read_json(const char *path) {
    Error err;
    json_t *object = json_read_object(path, MAX_TOKENIZER_BYTES, &err);
    assert_ok(object != NULL, err);
    return object;
}

// The fixture with some of its parts replaced. A change to "model" replaces members of it.
static Tokenizer *changed_tokenizer(json_t *change, Error *err) {
    json_t *definition = read_json(MODEL "/tokenizer.json");
    json_t *model = json_incref(json_object_get(definition, "model"));
    json_object_update(model, json_object_get(change, "model"));
    json_object_update(definition, change);
    json_object_set_new(definition, "model", model);
    Tokenizer *tokenizer = tokenizer_from_json(definition, err);
    json_decref(definition);
    return tokenizer;
}

static json_t *encode(Tokenizer *tokenizer, const char *text, size_t length) {
    IntList ids = {0};
    Error err;
    assert_ok(tokenizer_encode_prompt(tokenizer, text, length, &ids, &err), err);
    json_t *array = json_array();
    for (size_t i = 0; i < ids.count; i++) json_array_append_new(array, json_integer(ids.items[i]));
    int_list_free(&ids);
    return array;
}

static void assert_ids(Tokenizer *tokenizer, const char *text, const char *expected) {
    json_t *ids = encode(tokenizer, text, strlen(text));
    cr_assert_str_eq(keep_until_exit(json_dumps(ids, JSON_COMPACT)), expected, "for \"%s\"", text);
    json_decref(ids);
}

Test(tokenizer, gives_the_ids_of_hugging_face) {
    json_t *golden = read_json("tests/data/text/tokens.json");
    const json_t *texts = field(golden, "texts"), *variants = field(golden, "variants");
    cr_assert(json_array_size(texts) > 0 && json_array_size(variants) > 0);
    for (size_t v = 0; v < json_array_size(variants); v++) {
        const json_t *variant = json_array_get(variants, v);
        Error err;
        Tokenizer *tokenizer = changed_tokenizer(field(variant, "change"), &err);
        assert_ok(tokenizer != NULL, err);
        for (size_t i = 0; i < 2 * json_array_size(texts); i++) { // the second time from memory
            size_t t = i % json_array_size(texts);
            const json_t *text = json_array_get(texts, t);
            json_t *ids = encode(tokenizer, json_string_value(text), json_string_length(text));
            cr_assert(json_equal(ids, json_array_get(field(variant, "ids"), t)),
                      "variant %zu, text %zu", v, t);
            json_decref(ids);
        }
        tokenizer_close(tokenizer);
    }
    json_decref(golden);
}

Test(tokenizer, decodes_to_valid_text) {
    Error err;
    Tokenizer *tokenizer = tokenizer_open(MODEL, &err);
    assert_ok(tokenizer != NULL, err);
    const char original[] = "Größe<|end|>\n🦊";
    IntList ids = {0};
    Text text = {0};
    assert_ok(tokenizer_encode_prompt(tokenizer, original, strlen(original), &ids, &err), err);
    tokenizer_decode(tokenizer, ids.items, ids.count, &text);
    cr_assert_str_eq(text.data, "<|begin|>Größe<|end|>\n🦊");

    text_clear(&text);
    ids.items[ids.count - 1] = tokenizer_size(tokenizer); // cuts the fox, and is no token
    tokenizer_decode(tokenizer, ids.items, ids.count, &text);
    cr_assert_str_eq(text.data, "<|begin|>Größe<|end|>\n\xEF\xBF\xBD\xEF\xBF\xBD");
    cr_assert_not(tokenizer_encode(tokenizer, "caf\xE9", 4, &ids, &err));
    cr_assert_str_eq(tokenizer_notes(tokenizer)->end_token, "<|end|>");
    text_free(&text);
    int_list_free(&ids);
    tokenizer_close(tokenizer);
}

Test(tokenizer, refuses_other_kinds_by_name) {
    static const char *const cases[][2] = {
        {"{\"model\":{\"type\":\"Unigram\"}}", "model \"Unigram\" is not supported"},
        {"{\"model\":{\"dropout\":0.1}}", "BPE with dropout"},
        {"{\"model\":{\"merges\":[\"a nothing\"]}}", "merges[0] names a token outside"},
        {"{\"model\":{\"vocab\":{\"a\":4194304}}}", "below the limit of 4194304"},
        {"{\"model\":{\"vocab\":{\"a\":3,\"b\":3}}}", "two tokens have the id 3"},
        {"{\"pre_tokenizer\":{\"type\":\"Metaspace\"}}", "pre-tokenizer \"Metaspace\""},
        {"{\"pre_tokenizer\":null}", "BPE without ByteLevel"},
        {"{\"pre_tokenizer\":{\"type\":\"Split\",\"pattern\":{\"Regex\":\"(\"}}}", "pattern fails"},
        {"{\"normalizer\":{\"type\":\"Precompiled\"}}", "normalizer \"Precompiled\""},
        {"{\"post_processor\":{\"type\":\"BertProcessing\"}}", "post-processor \"BertProcessing\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *change = json_loads(cases[i][0], 0, NULL);
        Error err;
        cr_assert_null(changed_tokenizer(change, &err), "%s", cases[i][0]);
        assert_contains(err.message, cases[i][1]);
        json_decref(change);
    }
    Error err;
    scratch_write("tokenizer.model", "");
    cr_assert_null(tokenizer_open(scratch_path(""), &err));
    assert_contains(err.message, "SentencePiece is not supported");
}

Test(tokenizer, reads_tiktoken_ranks_with_kimis_pattern) {
    // a, b, B, bb, ab, abb, aB, 中 and a中; the last two pairs lie across the pattern's cuts.
    scratch_write("tiktoken.model", "YQ== 0\nYg== 1\nQg== 2\nYmI= 3\nYWI= 4\nYWJi 5\nYUI= 6\n"
                                    "5Lit 7\nYeS4rQ== 8\n");
    scratch_write("tokenizer_config.json",
                  "{\"tokenizer_class\": \"TikTokenTokenizer\", "
                  "\"added_tokens_decoder\": {\"20\": {\"content\": \"[EOS]\"}}}");
    Error err;
    Tokenizer *tokenizer = tokenizer_open(scratch_path(""), &err);
    assert_ok(tokenizer != NULL, err);
    assert_ids(tokenizer, "abbab[EOS]", "[5,4,20]");
    assert_ids(tokenizer, "aB", "[0,2]");
    assert_ids(tokenizer, "a中", "[0,7]");
    tokenizer_close(tokenizer);

    scratch_write("tiktoken.model", "YQ== 0\nYg==\n");
    cr_assert_null(tokenizer_open(scratch_path(""), &err));
    assert_contains(err.message, "tiktoken.model:2: expected a token");
}
