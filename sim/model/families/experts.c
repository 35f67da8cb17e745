#include "sim/model/families/experts.h"

#include <string.h>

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

void read_deepseek_experts(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    if (!read_expert_layers(reader, config)) return;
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

static void read_dense_layers(const ConfigReader *reader, ModelConfig *config) {
    const char *key = "mlp_only_layers";
    const json_t *dense = config_value(reader, key);
    bool valid = !dense || json_is_array(dense);
    for (size_t i = 0; valid && i < json_array_size(dense); i++) {
        json_int_t layer = json_integer_value(json_array_get(dense, i));
        valid = json_is_integer(json_array_get(dense, i));
        if (valid && layer >= 0 && layer < config->full_layers) config->has_experts[layer] = false;
    }
    if (!valid) config_refuse(reader, key, "must be a list of layer numbers");
}

void read_qwen_experts(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    (void)family;
    // transformers 5 saves it under the first name.
    const char *key =
        config_value(reader, "num_local_experts") ? "num_local_experts" : "num_experts";
    int experts = config_int(reader, key, 0, MAX_ROUTED_EXPERTS), layers = config->full_layers;
    int period = config_int(reader, "decoder_sparse_step", 1, MAX_MODEL_LAYERS);
    for (int i = 0; i < layers; i++) config->has_experts[i] = experts && (i + 1) % period == 0;
    read_dense_layers(reader, config);
    config->has_experts[layers] = config->has_experts[layers - 1]; // of a made-up MTP layer
    if (!memchr(config->has_experts, true, layers)) return;
    config->routing = (Routing){.experts = experts,
                                .top_k = config_int(reader, "num_experts_per_tok", 1, experts),
                                .groups = 1,
                                .top_groups = 1,
                                .score = SCORE_SOFTMAX,
                                .normalize = config_bool_or(reader, "norm_topk_prob", false),
                                .scale = 1};
    config->whole.expert_width = config_int(reader, "moe_intermediate_size", 1, MAX_WIDTH);
}
