#include "sim/model/families/config.h"

#include "sim/model/attention/attention.h"
#include "sim/model/families/families.h"

#include <stdio.h>
#include <string.h>

static void refuse_other_variants(const ConfigReader *reader) {
    config_choice(reader, "hidden_act", (const char *const[]){"silu", "swish", NULL});
    if (config_bool_or(reader, "mlp_bias", false)) {
        config_refuse(reader, "mlp_bias", "is not supported: the MLP must have no bias");
    }
}

static DType read_stored_type(const ConfigReader *reader) {
    const char *name = config_text_or(reader, "dtype", config_text_or(reader, "torch_dtype", ""));
    if (string_equals(name, "float32")) return DTYPE_FP32;
    return string_equals(name, "float16") ? DTYPE_FP16 : DTYPE_BF16;
}

static void read_attention(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    config->attention = family->attention;
    config->whole.heads = config_int(reader, "num_attention_heads", 1, MAX_HEADS);
    config->context_key = "max_position_embeddings";
    config->context = config_int(reader, config->context_key, 1, MAX_CONTEXT);
    config->attention->read(reader, family, config);
}

static void read_end_tokens(const ConfigReader *reader, ModelConfig *config) {
    const json_t *value = config_value(reader, "eos_token_id");
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *token = json_is_array(value) ? json_array_get(value, i) : value;
        json_int_t id = json_integer_value(token);
        if (!json_is_integer(token) || count > MAX_END_TOKENS) {
            config_refuse(reader, "eos_token_id", "must be a token id or a list of at most %d",
                          MAX_END_TOKENS);
        } else if (id >= 0 && id < config->vocabulary) { // no other can be generated
            config->end_tokens[config->end_token_count++] = (int32_t)id;
        }
    }
}

static void read_text_model(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    snprintf(config->family, sizeof config->family, "%s", family->name);
    refuse_other_variants(reader);
    config->vocabulary = config_int(reader, "vocab_size", 1, MAX_MODEL_VOCABULARY);
    config->hidden = config_int(reader, "hidden_size", 1, MAX_WIDTH);
    config->full_layers = config_int(reader, "num_hidden_layers", 1, MAX_MODEL_LAYERS);
    config->has_mtp = config_int_or(reader, "num_nextn_predict_layers", 0, 0, MAX_MODEL_LAYERS) > 0;
    config->norm_epsilon = (float)config_real_or(reader, "rms_norm_eps", 1e-6, 1e-30, 1);
    config->tied_head = config_bool_or(reader, "tie_word_embeddings", false);
    config->stored_type = read_stored_type(reader);
    config->whole.dense_width = config_int(reader, "intermediate_size", 1, MAX_WIDTH);
    read_attention(reader, family, config);
    if (family->read_experts) family->read_experts(reader, family, config);
    read_end_tokens(reader, config);
}

static bool divide(int whole, int ranks, const char *what, int *share, Error *err) {
    *share = whole / ranks;
    if (whole % ranks == 0) return true;
    return error_input(err, "tensor_parallel = %d does not divide %s, which is %d", ranks, what,
                       whole);
}

static bool take_share(ModelConfig *config, Error *err) {
    const ModelOptions *options = &config->options;
    if (options->layers > config->full_layers) {
        return error_input(err, "layers = %d, but the model has only %d", options->layers,
                           config->full_layers);
    }
    config->layers = options->layers > 0 ? options->layers : config->full_layers;
    if (options->weights == WEIGHTS_SYNTHETIC) config->has_mtp = true;
    int ranks = max_int(options->tensor_parallel, 1);
    const DividedSizes *whole = &config->whole;
    if (!divide(whole->heads, ranks, "num_attention_heads", &config->heads, err) ||
        !divide(whole->dense_width, ranks, "intermediate_size", &config->dense_width, err) ||
        !divide(whole->expert_width, ranks, "moe_intermediate_size", &config->expert_width, err)) {
        return false;
    }
    config->shared_width = whole->shared_width / ranks;
    config->head_rows = divide_up(config->vocabulary, ranks);
    return config->attention->take_share(config, ranks, err);
}

static bool read_as(ModelConfig *config, const ConfigFile *file, const ConfigReader *object,
                    const Family *family, const ModelOptions *options, Error *err) {
    *config = (ModelConfig){.options = *options, .digest = file->digest};
    if (!config_file_check(file, err)) return false;
    json_t *completed = object->object ? json_deep_copy(object->object) : json_object();
    family_add_defaults(family, completed);
    ConfigReader reader = *object;
    reader.object = completed;
    read_text_model(&reader, family, config);
    json_decref(completed);
    quantization_read(&config->quantization, file, object, config->full_layers);
    return config_file_check(file, err) &&
           (take_share(config, err) || error_prefix(err, "%s", file->path));
}

bool config_read_as(ModelConfig *config, const ConfigFile *file, const ConfigReader *object,
                    const char *family, const char *defaults, const ModelOptions *options,
                    Error *err) {
    const Family *base = family_named(family);
    if (!base) {
        config_refuse(object, "model_type", "\"%.60s\" is not supported", family);
        return config_file_check(file, err);
    }
    Family changed = *base;
    changed.defaults = defaults ? defaults : "{}";
    changed.base = base;
    return read_as(config, file, object, &changed, options, err);
}

bool config_load(ModelConfig *config, const char *path, const ModelOptions *options, Error *err) {
    *config = (ModelConfig){0};
    ConfigFile file;
    bool ok = config_file_open(&file, path, err);
    if (ok) {
        // A multimodal config nests the language model's.
        bool nested = json_is_object(config_value(&file.reader, "text_config"));
        ConfigReader model = nested ? config_section(&file.reader, "text_config") : file.reader;
        ok = read_as(config, &file, &model, family_find(&model), options, err);
    }
    if (ok && options->cache_dtype == CACHE_DTYPE_FP8_DS_MLA &&
        !config->attention->has_decode_path) {
        ok = error_input(err, "%s: cache_dtype = fp8_ds_mla needs an MLA model; for %s, use fp8",
                         file.path, config->family);
    }
    config_file_close(&file);
    return ok;
}
