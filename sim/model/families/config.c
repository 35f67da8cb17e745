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

// Returns whether the weights are block FP8.
static bool read_quantization(const ConfigReader *reader) {
    ConfigReader section = config_section(reader, "quantization_config");
    if (json_object_size(section.object) == 0) return false;
    const char *method = config_text_or(&section, "quant_method", "");
    if (!string_equals(method, "fp8")) {
        config_refuse(&section, "quant_method",
                      "\"%.60s\" is not supported: use a bf16, fp16, fp32 or block FP8 checkpoint",
                      method);
    }
    config_choice(&section, "fmt", (const char *const[]){"e4m3", NULL});
    const json_t *block = config_value(&section, "weight_block_size");
    if (json_array_size(block) != 2 || json_number_value(json_array_get(block, 0)) != FP8_BLOCK ||
        json_number_value(json_array_get(block, 1)) != FP8_BLOCK) {
        config_refuse(&section, "weight_block_size", "must be [%d, %d]: no other FP8 is supported",
                      FP8_BLOCK, FP8_BLOCK);
    }
    return true;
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

static void read_listed_layers(const ConfigReader *reader, ModelConfig *config) {
    const json_t *types = config_value(reader, "mlp_layer_types");
    for (int layer = 0; types && layer < config->full_layers; layer++) {
        const char *type = json_string_value(json_array_get(types, layer));
        config->has_experts[layer] = string_equals(type, "sparse");
        if (!config->has_experts[layer] && !string_equals(type, "dense")) {
            config_refuse(reader, "mlp_layer_types",
                          "must give \"dense\" or \"sparse\" for each of the %d layers",
                          config->full_layers);
        }
    }
}

// Returns whether any layer has experts.
static bool read_expert_layers(const ConfigReader *reader, ModelConfig *config) {
    int first = config_int_or(reader, "first_k_dense_replace", 0, 0, MAX_CONTEXT);
    int period = config_int_or(reader, "moe_layer_freq", 1, 1, MAX_MODEL_LAYERS);
    if (config_int_or(reader, "n_routed_experts", 0, 0, MAX_ROUTED_EXPERTS) == 0) return false;
    int mtp = config->full_layers;
    for (int layer = 0; layer <= mtp; layer++) {
        config->has_experts[layer] = layer >= first && layer % period == 0;
    }
    read_listed_layers(reader, config);
    if (!config->has_mtp) config->has_experts[mtp] = config->has_experts[mtp - 1]; // if made up
    return memchr(config->has_experts, true, mtp + 1) != NULL;
}

static void read_groups(const ConfigReader *reader, Routing *routing) {
    routing->groups = config_int_or(reader, "n_group", 1, 1, routing->experts);
    routing->top_groups = config_int_or(reader, "topk_group", routing->groups, 1, routing->groups);
    int group_size = routing->experts / routing->groups;
    if (routing->experts % routing->groups) {
        config_refuse(reader, "n_group", "must divide the %d routed experts", routing->experts);
    } else if (routing->top_groups == routing->groups) {
        routing->groups = routing->top_groups = 1; // no group is left out
    } else if (routing->group_score == GROUP_BY_BEST_TWO && group_size < 2) {
        config_refuse(reader, "n_group", "must leave at least two experts in a group");
    } else if (routing->top_k > routing->top_groups * group_size) {
        config_refuse(reader, "num_experts_per_tok", "exceeds the %d experts of the chosen groups",
                      routing->top_groups * group_size);
    }
}

static void read_experts(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    enum { GREEDY, GROUP_LIMITED, BIASED };
    static const char *const methods[] = {"greedy", "group_limited_greedy", "noaux_tc", NULL};
    static const char *const scores[] = {"softmax", "sigmoid", NULL};
    // Copies of DeepSeek-V2's own code have this spelling.
    bool misspelt = string_equals(config_text_or(reader, "topk_method", NULL), "gready");
    int method = misspelt ? GREEDY : config_choice(reader, "topk_method", methods);
    int experts = config_int(reader, "n_routed_experts", 1, MAX_ROUTED_EXPERTS);
    Routing *routing = &config->routing;
    *routing = (Routing){.experts = experts, .groups = 1, .top_groups = 1};
    routing->top_k = config_int(reader, "num_experts_per_tok", 1, experts);
    routing->score = config_choice(reader, "scoring_func", scores);
    routing->group_score = method == BIASED ? GROUP_BY_BEST_TWO : GROUP_BY_BEST;
    routing->normalize = config_bool_or(reader, "norm_topk_prob", false);
    routing->scale = (float)config_real_or(reader, "routed_scaling_factor", 1, 0, 1e6);
    if (method != GREEDY) read_groups(reader, routing);
    if (family->scales_or_normalizes) {
        routing->normalize = routing->normalize && routing->top_k > 1;
        if (routing->normalize) routing->scale = 1;
    }
    config->has_router_bias = method == BIASED;
    config->whole.expert_width = config_int(reader, "moe_intermediate_size", 1, MAX_WIDTH);
    config->whole.shared_width =
        config->whole.expert_width *
        config_int_or(reader, "n_shared_experts", 0, 0, MAX_SHARED_EXPERTS);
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
    if (read_expert_layers(reader, config)) read_experts(reader, family, config);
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
    bool outer = config_value(&file->reader, "quantization_config");
    config->fp8 = read_quantization(outer ? &file->reader : object);
    json_t *completed = object->object ? json_deep_copy(object->object) : json_object();
    family_add_defaults(family, completed);
    ConfigReader reader = *object;
    reader.object = completed;
    read_text_model(&reader, family, config);
    json_decref(completed);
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
    config_file_close(&file);
    return ok;
}
