#include "sim/model/families/tensor_names.h"

#include "base/text.h"
#include "sim/model/attention/absorb.h"

#include <math.h>
#include <stdio.h>

// The start of some tensors' names.
typedef struct {
    char text[128];
} NameScope;

static NameScope layer_scope(const TensorNames *names, int index, const char *module) {
    NameScope scope;
    snprintf(scope.text, sizeof scope.text, "%slayers.%d.%s", names->body, index, module);
    return scope;
}

static bool has_tensor(const Checkpoint *checkpoint, const char *scope, const char *name) {
    char *full = string_format("%s%s", scope, name);
    bool found = checkpoint && checkpoint_has(checkpoint, full);
    free(full);
    return found;
}

TensorNames tensor_names_of(const Checkpoint *checkpoint, AttentionKind attention) {
    // A text model, then the two ways in which multimodal checkpoints nest one.
    static const TensorNames known[] = {
        {.body = "model.", .head = ""},
        {.body = "language_model.model.", .head = "language_model."},
        {.body = "model.language_model.", .head = ""}};
    TensorNames names = known[0];
    for (size_t i = 1; i < COUNT_OF(known); i++) {
        if (has_tensor(checkpoint, known[i].body, "embed_tokens.weight")) names = known[i];
    }
    names.attention = attention;
    return names;
}

// Any one of the layer's own tensors will do: a partial layer is then refused by name.
bool tensor_names_have_mtp(const TensorNames *names, const Checkpoint *checkpoint,
                           const ModelConfig *config) {
    NameScope scope = layer_scope(names, config->full_layers, "");
    return config->has_mtp &&
           (!checkpoint || has_tensor(checkpoint, scope.text, "eh_proj.weight") ||
            has_tensor(checkpoint, scope.text, "enorm.weight"));
}

static Matrix linear(const char *scope, const char *name, int rows, int columns) {
    return (Matrix){.scope = scope,
                    .parts = {{.name = name, .rows = rows}},
                    .columns = columns,
                    .role = ROLE_LINEAR,
                    .synthetic_scale = 1};
}

// Synthetic layers add little to the residual stream. Otherwise all tokens' states would grow alike
// with depth, and choose the same experts.
static Matrix to_residual(const ModelConfig *config, const char *scope, const char *name,
                          int columns, int kept_columns) {
    Matrix matrix = linear(scope, name, config->hidden, columns);
    matrix.kept_columns = kept_columns;
    matrix.synthetic_scale = 1 / sqrtf(2.0f * (float)config->full_layers);
    return matrix;
}

static const float *place_vector(Loader *loader, const char *scope, const char *name, int size,
                                 float synthetic_value) {
    Matrix matrix = linear(scope, name, 1, size);
    matrix.role = ROLE_VECTOR;
    matrix.synthetic_scale = synthetic_value;
    return loader_place(loader, &matrix).data;
}

static const float *place_gain(Loader *loader, const char *scope, const char *name, int size) {
    return place_vector(loader, scope, name, size, 1);
}

// An embedding or a head. Every rank has the whole embedding, so that any token can be looked up.
static Weight place_table(Loader *loader, const char *scope, const char *name, bool is_head) {
    const ModelConfig *config = loader->config;
    Matrix matrix = linear(scope, name, config->vocabulary, config->hidden);
    matrix.role = ROLE_PLAIN;
    if (is_head) matrix.parts[0].kept_rows = config->head_rows;
    if (!is_head && !config->tied_head) matrix.synthetic_scale = sqrtf(config->hidden);
    return loader_place(loader, &matrix);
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

static Matrix by_head(const ModelConfig *config, const char *scope, const char *name,
                      int rows_per_head, int columns) {
    Matrix matrix = linear(scope, name, config->whole.heads * rows_per_head, columns);
    matrix.parts[0].kept_rows = config->shape.heads * rows_per_head;
    return matrix;
}

static void place_attention(Loader *loader, const char *scope, LayerWeights *layer) {
    const ModelConfig *config = loader->config;
    const MlaShape *shape = &config->shape;
    int rank = config->q_lora_rank;
    Matrix down =
        linear(scope, "kv_a_proj_with_mqa.weight", shape->latent + shape->rope, config->hidden);
    if (rank) {
        down.parts[1] = down.parts[0];
        down.parts[0] = (MatrixPart){.name = "q_a_proj.weight", .rows = rank};
        layer->query_gain = place_gain(loader, scope, "q_a_layernorm.weight", rank);
    }
    Matrix query = by_head(config, scope, rank ? "q_b_proj.weight" : "q_proj.weight",
                           shape->nope + shape->rope, rank ? rank : config->hidden);
    Matrix kv_b =
        by_head(config, scope, "kv_b_proj.weight", shape->nope + shape->value, shape->latent);
    kv_b.role = ROLE_PLAIN;
    Matrix output = to_residual(config, scope, "o_proj.weight", config->whole.heads * shape->value,
                                shape->heads * shape->value);
    layer->down = loader_place(loader, &down);
    layer->latent_gain = place_gain(loader, scope, "kv_a_layernorm.weight", shape->latent);
    layer->query = loader_place(loader, &query);
    layer->kv_b = loader_place(loader, &kv_b);
    layer->output = loader_place(loader, &output);
}

static Mlp place_mlp(Loader *loader, NameScope scope, int width, int kept_width, int experts) {
    Matrix gate_up = linear(scope.text, "gate_proj.weight", width, loader->config->hidden);
    gate_up.parts[0].kept_rows = kept_width;
    gate_up.parts[1] = gate_up.parts[0];
    gate_up.parts[1].name = "up_proj.weight";
    gate_up.fused_name = "gate_up_proj";
    Matrix down = to_residual(loader->config, scope.text, "down_proj.weight", width, kept_width);
    down.fused_name = "down_proj";
    gate_up.experts = down.experts = experts;
    Mlp mlp = {.gate_up = loader_place(loader, &gate_up)};
    mlp.down = loader_place(loader, &down);
    return mlp;
}

static void place_experts(Loader *loader, const TensorNames *names, int index,
                          LayerWeights *layer) {
    const ModelConfig *config = loader->config;
    int experts = config->routing.experts;
    NameScope gate = layer_scope(names, index, "mlp.gate.");
    Matrix router = linear(gate.text, "weight", experts, config->hidden);
    router.role = ROLE_ROUTER;
    layer->routing = config->routing;
    layer->router = loader_place(loader, &router);
    if (config->has_router_bias) {
        layer->router_bias = place_vector(loader, gate.text, "e_score_correction_bias", experts, 0);
    }
    layer->experts = place_mlp(loader, layer_scope(names, index, "mlp.experts."),
                               config->whole.expert_width, config->expert_width, experts);
    if (config->shared_width) {
        layer->shared = place_mlp(loader, layer_scope(names, index, "mlp.shared_experts."),
                                  config->whole.shared_width, config->shared_width, 0);
    }
}

LayerWeights place_layer(Loader *loader, const TensorNames *names, int index) {
    const ModelConfig *config = loader->config;
    NameScope scope = layer_scope(names, index, "");
    LayerWeights layer = {0};
    layer.input_gain = place_gain(loader, scope.text, "input_layernorm.weight", config->hidden);
    place_attention(loader, layer_scope(names, index, "self_attn.").text, &layer);
    if (names->attention == ATTENTION_ABSORBED) absorb_split(loader, &layer);
    if (names->attention == ATTENTION_MERGED) absorb_merge(loader, &layer);
    layer.mlp_gain =
        place_gain(loader, scope.text, "post_attention_layernorm.weight", config->hidden);
    if (config->has_experts[index]) {
        place_experts(loader, names, index, &layer);
    } else {
        layer.shared = place_mlp(loader, layer_scope(names, index, "mlp."),
                                 config->whole.dense_width, config->dense_width, 0);
    }
    return layer;
}

static Weight place_own_table(Loader *loader, const char *scope, const char *name, bool is_head) {
    if (!has_tensor(loader->checkpoint, scope, name)) return (Weight){0};
    return place_table(loader, scope, name, is_head);
}

MtpWeights place_mtp(Loader *loader, const TensorNames *names) {
    int hidden = loader->config->hidden, index = loader->config->full_layers;
    NameScope scope = layer_scope(names, index, "");
    Matrix eh_proj = linear(scope.text, "eh_proj.weight", hidden, 2 * hidden);
    eh_proj.role = ROLE_PLAIN;
    MtpWeights mtp = {.layer = place_layer(loader, names, index)};
    mtp.embedding_gain = place_gain(loader, scope.text, "enorm.weight", hidden);
    mtp.state_gain = place_gain(loader, scope.text, "hnorm.weight", hidden);
    mtp.eh_proj = loader_place(loader, &eh_proj);
    mtp.final_gain = place_gain(loader, scope.text, "shared_head.norm.weight", hidden);
    mtp.embedding = place_own_table(loader, scope.text, "embed_tokens.weight", false);
    mtp.head = place_own_table(loader, scope.text, "shared_head.head.weight", true);
    return mtp;
}
