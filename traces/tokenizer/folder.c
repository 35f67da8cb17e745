// Finds a model's tokenizer among its files, and what the others say about it.
#include "base/file.h"
#include "traces/tokenizer/parts.h"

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
    const char *name = json_text_or(named, "content", json_string_value(named));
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

// It has a file of its own, or stands in the config, alone or in a list of named templates.
static bool note_template(TokenizerNotes *notes, const char *folder, const json_t *config,
                          Error *err) {
    Text text = {0};
    char *path = path_join(folder, "chat_template.jinja");
    const json_t *given = field(config, "chat_template");
    bool ok = true;
    if (file_exists(path)) {
        ok = file_read(path, MAX_TOKENIZER_BYTES, &text, err);
    } else if (json_is_string(given)) {
        text_append(&text, json_string_value(given));
    } else {
        for (size_t i = 0; i < json_array_size(given); i++) {
            const json_t *named = json_array_get(given, i);
            if (!string_equals(json_text_or(named, "name", ""), "default")) continue;
            text_append(&text, json_text_or(named, "template", ""));
        }
    }
    free(path);
    free(notes->chat_template);
    notes->chat_template = text_take(&text);
    return ok;
}

static bool read_notes(Tokenizer *tokenizer, const char *folder, const json_t *config, Error *err) {
    json_t *model = NULL;
    if (!read_optional(folder, "config.json", &model, err)) return false;
    TokenizerNotes *notes = &tokenizer->notes;
    note_token(tokenizer, &notes->begin_token, field(config, "bos_token"),
               field(model, "bos_token_id"));
    note_token(tokenizer, &notes->end_token, field(config, "eos_token"),
               field(model, "eos_token_id"));
    json_decref(model);
    int32_t begin = tokenizer_find(tokenizer, notes->begin_token);
    bool adds_begin = json_is_true(field(config, "add_bos_token")) && begin != NO_TOKEN;
    if (adds_begin && tokenizer->before_prompt.count == 0) {
        int_list_add(&tokenizer->before_prompt, begin);
    }
    return note_template(notes, folder, config, err);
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
