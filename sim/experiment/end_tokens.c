#include "sim/experiment/end_tokens.h"

#include "base/file.h"
#include "base/io/fields.h"

bool end_tokens_have(const ModelConfig *config, int32_t token) {
    for (int i = 0; i < config->end_token_count; i++) {
        if (config->end_tokens[i] == token) return true;
    }
    return false;
}

bool end_tokens_add(ModelConfig *config, int32_t token) {
    if (token >= config->vocabulary || end_tokens_have(config, token)) return true;
    if (config->end_token_count == MAX_END_TOKENS) return false;
    config->end_tokens[config->end_token_count++] = token;
    return true;
}

static bool add_listed(ModelConfig *config, json_t *generation, Error *err) {
    json_t *given = field(generation, "eos_token_id");
    if (json_is_number(given))
        json_object_set_new(generation, "eos_token_id", json_pack("[O]", given));
    IntList tokens = {0};
    bool ok = field_ints(generation, "eos_token_id", &tokens, err);
    for (size_t i = 0; ok && i < tokens.count; i++) {
        ok = end_tokens_add(config, tokens.items[i]) ||
             error_input(err, "more end tokens than the limit of %d", MAX_END_TOKENS);
    }
    int_list_free(&tokens);
    return ok;
}

bool end_tokens_read(ModelConfig *config, const char *model_path, Error *err) {
    char *folder = file_exists(model_path) ? path_folder(model_path) : string_copy(model_path);
    char *path = path_join(folder, "generation_config.json");
    json_t *generation = NULL;
    bool ok = !file_exists(path) ||
              ((generation = json_read_object(path, MAX_CONFIG_BYTES, err)) &&
               (add_listed(config, generation, err) || error_prefix(err, "%s", path)));
    json_decref(generation);
    free(path);
    free(folder);
    return ok;
}

Digest end_tokens_digest(const ModelConfig *config) {
    return digest_of(config->end_tokens, config->end_token_count * sizeof *config->end_tokens);
}
