// Finds a model's tokenizer among its files, and what the others say about it.
#include "base/file.h"
#include "base/io/reader.h"
#include "traces/tokenizer/parts.h"

enum { MAX_TEMPLATE_BYTES = 1 << 20 };

#define IDS_ALWAYS_WORK "files with token ids need no tokenizer"

// Leaves `object` NULL where the file does not exist.
static bool read_optional(const char *folder, const char *name, json_t **object, Error *err) {
    char *path = path_join(folder, name);
    bool ok = !file_exists(path) || (*object = json_read_object(path, MAX_TOKENIZER_BYTES, err));
    free(path);
    return ok;
}

static bool read_json_file(Tokenizer *tokenizer, const char *path, Error *err) {
    json_t *definition = json_read_object(path, MAX_TOKENIZER_BYTES, err);
    if (!definition) return false;
    bool ok = read_tokenizer_json(tokenizer, definition, err);
    json_decref(definition);
    if (ok) return true;
    Error cause = *err;
    return error_input(err, "%s: %s; " IDS_ALWAYS_WORK, path, cause.message);
}

static bool read_definition(Tokenizer *tokenizer, const char *folder, const json_t *config,
                            Error *err) {
    char *json = path_join(folder, "tokenizer.json"), *ranks = path_join(folder, "tiktoken.model");
    char *pieces = path_join(folder, "tokenizer.model");
    bool ok;
    if (file_exists(json)) {
        ok = read_json_file(tokenizer, json, err);
    } else if (file_exists(ranks)) {
        ok = read_tiktoken(tokenizer, ranks, config, err);
    } else if (file_exists(pieces)) {
        ok = error_input(err, "%s: SentencePiece is not supported; " IDS_ALWAYS_WORK, pieces);
    } else {
        ok = error_input(err, "%s has no tokenizer.json; " IDS_ALWAYS_WORK, folder);
    }
    free(json);
    free(ranks);
    free(pieces);
    return ok;
}

// tokenizer_config.json names the token, or else config.json gives its id.
static void note_token(Tokenizer *tokenizer, char **note, const json_t *named, const json_t *id) {
    Text text = {0};
    const char *name = json_string_value(named);
    if (json_is_array(id)) id = json_array_get(id, 0);
    int32_t number = json_is_integer(id) ? (int32_t)json_integer_value(id) : NO_TOKEN;
    if (name) {
        text_append(&text, name);
    } else if (number >= 0 && number < tokenizer_size(tokenizer)) {
        tokenizer_decode(tokenizer, &number, 1, &text);
    }
    free(*note);
    *note = text_take(&text);
}

bool template_file_read(json_t *templates, const char *name, const char *path, Error *err) {
    Reader reader;
    if (!reader_open(&reader, path, err)) return false;
    Text text = {0};
    while (text.length <= MAX_TEMPLATE_BYTES && reader_text_line(&reader, err)) {
        text_printf(&text, "%s\n", text_string(&reader.text)); // Jinja drops the last line end
    }
    bool ok = !reader.failed && (text.length <= MAX_TEMPLATE_BYTES ||
                                 error_input(err, "%s: larger than the limit of %d MiB", path,
                                             MAX_TEMPLATE_BYTES >> 20));
    json_put_text(templates, name, text_string(&text));
    text_free(&text);
    reader_close(&reader);
    return ok;
}

// Templates stand in the config, alone or in a list with names. Files of their own replace those.
static bool note_templates(TokenizerNotes *notes, const char *folder, const json_t *config,
                           Error *err) {
    static const char *const files[][2] = {
        {"default", "chat_template.jinja"},
        {"tool_use", "additional_chat_templates/tool_use.jinja"}};
    json_t *processor = NULL, *from_files = json_object();
    bool ok = read_optional(folder, "chat_template.json", &processor, err);
    const json_t *given =
        field(field(config, "chat_template") ? config : processor, "chat_template");
    for (size_t i = 0; ok && i < COUNT_OF(files); i++) {
        const char *name = files[i][0],
                   *text = json_text_or(given, name, i ? NULL : json_string_value(given));
        for (size_t j = 0; j < json_array_size(given); j++) {
            const json_t *named = json_array_get(given, j);
            if (string_equals(json_text_or(named, "name", ""), name))
                text = json_text_or(named, "template", NULL);
        }
        if (text) json_put_text(notes->templates, name, text);
        char *path = path_join(folder, files[i][1]);
        ok = !file_exists(path) || template_file_read(from_files, name, path, err);
        free(path);
    }
    if (field(from_files, "default")) json_object_clear(notes->templates);
    json_object_update(notes->templates, from_files);
    notes->chat_template = json_text_or(notes->templates, "default", "");
    json_decref(from_files);
    json_decref(processor);
    return ok;
}

// Every NAME_token of the config is a variable of the chat template.
static void note_special_tokens(TokenizerNotes *notes, const json_t *config) {
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)config, key, value) {
        const char *text = json_text_or(value, "content", json_string_value(value));
        if (text && string_ends_with(key, "_token"))
            json_put_text(notes->special_tokens, key, text);
    }
}

static bool read_notes(Tokenizer *tokenizer, const char *folder, const json_t *config, Error *err) {
    json_t *model = NULL, *older = NULL;
    if (!read_optional(folder, "config.json", &model, err)) return false;
    if (!field(config, "added_tokens_decoder") &&
        !read_optional(folder, "special_tokens_map.json", &older, err)) {
        json_decref(model);
        return false;
    }
    TokenizerNotes *notes = &tokenizer->notes;
    note_special_tokens(notes, config);
    note_special_tokens(notes, field(config, "extra_special_tokens"));
    note_special_tokens(notes, older);
    note_token(tokenizer, &notes->begin_token, field(notes->special_tokens, "bos_token"),
               field(model, "bos_token_id"));
    note_token(tokenizer, &notes->end_token, field(notes->special_tokens, "eos_token"),
               field(model, "eos_token_id"));
    json_decref(older);
    json_decref(model);
    int32_t begin = tokenizer_find(tokenizer, notes->begin_token);
    bool adds_begin = json_is_true(field(config, "add_bos_token")) && begin != NO_TOKEN;
    if (adds_begin && tokenizer->before_prompt.count == 0) {
        int_list_add(&tokenizer->before_prompt, begin);
    }
    return note_templates(notes, folder, config, err);
}

Tokenizer *tokenizer_open(const char *model_path, Error *err) {
    char *folder = file_exists(model_path) ? path_folder(model_path) : string_copy(model_path);
    Tokenizer *tokenizer = tokenizer_new();
    json_t *config = NULL;
    bool ok = read_optional(folder, "tokenizer_config.json", &config, err) &&
              read_definition(tokenizer, folder, config, err) &&
              read_notes(tokenizer, folder, config, err);
    json_decref(config);
    free(folder);
    if (ok) return tokenizer;
    tokenizer_close(tokenizer);
    return NULL;
}
