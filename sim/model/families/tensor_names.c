#include "sim/model/families/tensor_names.h"

#include "sim/model/attention/attention.h"

#include <math.h>
#include <stdio.h>

static NameScope layer_scope(const TensorNames *names, int index) {
    NameScope scope;
    snprintf(scope.text, sizeof scope.text, "%slayers.%d.", names->body, index);
    return scope;
}

TensorNames tensor_names_of(const Checkpoint *checkpoint) {
    // A text model, then the two ways in which multimodal checkpoints nest one.
    static const TensorNames known[] = {
        {.body = "model.", .head = ""},
        {.body = "language_model.model.", .head = "language_model."},
        {.body = "model.language_model.", .head = ""}};
    TensorNames names = known[0];
    for (size_t i = 1; i < COUNT_OF(known); i++) {
        if (has_tensor(checkpoint, known[i].body, "embed_tokens.weight")) names = known[i];
    }
    return names;
}

// Any one of the layer's own tensors will do: a partial layer is then refused by name.
bool tensor_names_have_mtp(const TensorNames *names, const Checkpoint *checkpoint,
                           const ModelConfig *config) {
    NameScope scope = layer_scope(names, config->full_layers);
    return config->has_mtp &&
           (!checkpoint || has_tensor(checkpoint, scope.text, "eh_proj.weight") ||
            has_tensor(checkpoint, scope.text, "enorm.weight"));
}

Weight place_embedding(Loader *loader, const TensorNames *names) {
    return place_table(loader, names->body, "embed_tokens.weight", false);
}

const float *place_final_gain(Loader *loader, const TensorNames *names) {
    return place_gain(loader, names->body, "norm.weight", loader->config->hidden);
}

Weight place_head(Loader *loader, const TensorNames *names) {
    if (loader->config->tied_head) {
        return place_table(loader, names->body, "embed_tokens.weight", true);
    }
    return place_table(loader, names->head, "lm_head.weight", true);
}

static Mlp place_mlp(Loader *loader, NameScope scope, int width, int kept_width, int experts) {
    Matrix gate_up = linear_matrix(scope.text, "gate_proj.weight", width, loader->config->hidden);
    gate_up.parts[0].kept_rows = kept_width;
    gate_up.parts[1] = gate_up.parts[0];
    gate_up.parts[1].name = "up_proj.weight";
    gate_up.fused_name = "gate_up_proj";
    Matrix down =
        residual_matrix(loader->config, scope.text, "down_proj.weight", width, kept_width);
    down.fused_name = "down_proj";
    gate_up.experts = down.experts = experts;
    Mlp mlp = {.gate_up = loader_place(loader, &gate_up)};
    mlp.down = loader_place(loader, &down);
    return mlp;
}

static void place_experts(Loader *loader, const char *scope, LayerWeights *layer) {
    const ModelConfig *config = loader->config;
    int experts = config->routing.experts;
    NameScope gate = name_scope(scope, "mlp.gate.");
    Matrix router = linear_matrix(gate.text, "weight", experts, config->hidden);
    router.role = ROLE_ROUTER;
    layer->routing = config->routing;
    layer->router = loader_place(loader, &router);
    if (config->has_router_bias) {
        layer->router_bias = place_vector(loader, gate.text, "e_score_correction_bias", experts, 0);
    }
    layer->experts = place_mlp(loader, name_scope(scope, "mlp.experts."),
                               config->whole.expert_width, config->expert_width, experts);
    if (config->shared_width) {
        layer->shared = place_mlp(loader, name_scope(scope, "mlp.shared_experts."),
                                  config->whole.shared_width, config->shared_width, 0);
    }
}

// Under any of the names that vLLM reads; 0 if there is none. `kind` is 'k' or 'v'.
static float read_cache_scale(Loader *loader, const char *scope, char kind) {
    static const char *const names[][2] = {{"k_scale", "v_scale"},
                                           {"k_proj.k_scale", "v_proj.v_scale"},
                                           {"qkv_proj.k_scale", "qkv_proj.v_scale"},
                                           {"attn.k_scale", "attn.v_scale"},
                                           {"k_cache.scale", "v_cache.scale"},
                                           {"kv_scale", "kv_scale"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *name = names[i][kind == 'v'];
        float scale;
        if (!has_tensor(loader->checkpoint, scope, name) ||
            !read_floats(loader, scope, name, 1, &scale))
            continue;
        if (scale > 0 && isnormal(scale)) return scale;
        error_set(&loader->failure, ERROR_INPUT,
                  "tensor %s%s is %g, but a cache's scale must be positive", scope, name, scale);
    }
    return 0;
}

LayerWeights place_layer_at(Loader *loader, const char *scope, int index, int input_width) {
    const ModelConfig *config = loader->config;
    LayerWeights layer = {.index = index, .window = config->slides[index] ? config->window : 0};
    layer.input_gain = place_gain(loader, scope, "input_layernorm.weight", config->hidden);
    NameScope attention = name_scope(scope, "self_attn.");
    config->attention->place(loader, attention.text, input_width, &layer);
    if (config->options.cache_dtype != CACHE_DTYPE_AUTO) {
        layer.key_scale = read_cache_scale(loader, attention.text, 'k');
        layer.value_scale = read_cache_scale(loader, attention.text, 'v');
    }
    layer.mlp_gain = place_gain(loader, scope, "post_attention_layernorm.weight", config->hidden);
    if (config->has_experts[index]) {
        place_experts(loader, scope, &layer);
    } else {
        layer.shared = place_mlp(loader, name_scope(scope, "mlp."), config->whole.dense_width,
                                 config->dense_width, 0);
    }
    return layer;
}

LayerWeights place_layer(Loader *loader, const TensorNames *names, int index) {
    return place_layer_at(loader, layer_scope(names, index).text, index, loader->config->hidden);
}

static Weight place_own_table(Loader *loader, const char *scope, const char *name, bool is_head) {
    if (!has_tensor(loader->checkpoint, scope, name)) return (Weight){0};
    return place_table(loader, scope, name, is_head);
}

MtpWeights place_mtp_at(Loader *loader, const char *scope, int index) {
    int hidden = loader->config->hidden;
    Matrix eh_proj = linear_matrix(scope, "eh_proj.weight", hidden, 2 * hidden);
    eh_proj.role = ROLE_PLAIN;
    MtpWeights mtp = {.layer = place_layer_at(loader, scope, index, hidden)};
    mtp.embedding_gain = place_gain(loader, scope, "enorm.weight", hidden);
    mtp.state_gain = place_gain(loader, scope, "hnorm.weight", hidden);
    mtp.eh_proj = loader_place(loader, &eh_proj);
    mtp.final_gain = place_gain(loader, scope, "shared_head.norm.weight", hidden);
    mtp.embedding = place_own_table(loader, scope, "embed_tokens.weight", false);
    mtp.head = place_own_table(loader, scope, "shared_head.head.weight", true);
    return mtp;
}

MtpWeights place_mtp(Loader *loader, const TensorNames *names) {
    int index = loader->config->full_layers;
    return place_mtp_at(loader, layer_scope(names, index).text, index);
}
