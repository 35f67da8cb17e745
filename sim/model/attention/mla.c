#include "base/json.h"
#include "sim/model/attention/absorb.h"
#include "sim/model/attention/attention.h"
#include "sim/model/attention/indexer.h"
#include "sim/model/attention/mla_forward.h"
#include "sim/model/families/placement.h"
#include "sim/model/families/rope.h"
#include "sim/model/traffic.h"

#include <math.h>

static void read_keys(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    MlaConfig *mla = &config->mla;
    MlaShape *shape = &mla->shape;
    if (config_bool_or(reader, "attention_bias", false)) {
        config_refuse(reader, "attention_bias", "is not supported with latent attention");
    }
    mla->q_lora_rank = config_int_or(reader, "q_lora_rank", 0, 0, MAX_WIDTH);
    shape->latent = config_int(reader, "kv_lora_rank", 1, MAX_HEAD_SIZE);
    shape->nope = config_int(reader, "qk_nope_head_dim", 1, MAX_HEAD_SIZE);
    shape->rope = config_int(reader, "qk_rope_head_dim", 2, MAX_HEAD_SIZE);
    shape->value = config_int(reader, "v_head_dim", 1, MAX_HEAD_SIZE);
    if (shape->rope % 2) config_refuse(reader, "qk_rope_head_dim", "must be even");
    mla->latent_epsilon =
        config->options.serving_epsilon ? config->norm_epsilon : OWN_LATENT_EPSILON;
    rope_read(reader, shape->rope, config);
    config->rope.interleaved =
        family->always_interleaved || config_bool_or(reader, "rope_interleave", true);
    config->softmax_scale = config->yarn_factor / sqrtf(shape->nope + shape->rope);
    indexer_read(reader, config);
}

static bool take_share(ModelConfig *config, int ranks, Error *err) {
    (void)ranks, (void)err; // every rank has the whole latent
    config->mla.shape.heads = config->heads;
    return true;
}

static void describe(const ModelConfig *config, json_t *sizes, Text *words) {
    const MlaShape *shape = &config->mla.shape;
    json_put_int(sizes, "q_lora_rank", config->mla.q_lora_rank);
    json_put_int(sizes, "kv_lora_rank", shape->latent);
    json_put_int(sizes, "qk_rope_head_dim", shape->rope);
    json_put_int(sizes, "qk_nope_head_dim", shape->nope);
    json_put_int(sizes, "v_head_dim", shape->value);
    text_printf(words, "%d heads, latent %d + %d, key %d + %d, value %d, query rank %d",
                shape->heads, shape->latent, shape->rope, shape->nope, shape->rope, shape->value,
                config->mla.q_lora_rank);
    indexer_describe(config, sizes, words);
}

static void describe_cache(const ModelConfig *config, CachePlane planes[MAX_CACHE_PLANES]) {
    const MlaShape *shape = &config->mla.shape;
    if (config->options.attention == ATTENTION_MHA) {
        planes[0].width = shape->heads * (shape->nope + shape->rope + shape->value);
        return;
    }
    const EntryFormat formats[] = {
        [CACHE_DTYPE_AUTO] = {.encoding = CACHE_PLAIN},
        [CACHE_DTYPE_FP8] = {.encoding = CACHE_FP8, .scale = 1},
        [CACHE_DTYPE_FP8_DS_MLA] = {.encoding = CACHE_FP8_TILES, .tail = shape->rope}};
    planes[0].width = shape->latent + shape->rope;
    planes[0].format = formats[config->options.cache_dtype];
    indexer_describe_cache(config, planes);
}

static Matrix by_head(const ModelConfig *config, const char *scope, const char *name,
                      int rows_per_head, int columns) {
    Matrix matrix = linear_matrix(scope, name, config->whole.heads * rows_per_head, columns);
    matrix.parts[0].kept_rows = config->heads * rows_per_head;
    return matrix;
}

static void place(Loader *loader, const char *scope, int input_width, LayerWeights *layer) {
    const ModelConfig *config = loader->config;
    const MlaShape *shape = &config->mla.shape;
    MlaWeights *weights = &layer->mla;
    int rank = config->mla.q_lora_rank;
    Matrix down =
        linear_matrix(scope, "kv_a_proj_with_mqa.weight", shape->latent + shape->rope, input_width);
    if (rank) {
        down.parts[1] = down.parts[0];
        down.parts[0] = (MatrixPart){.name = "q_a_proj.weight", .rows = rank};
        weights->query_gain = place_gain(loader, scope, "q_a_layernorm.weight", rank);
    }
    Matrix query = by_head(config, scope, rank ? "q_b_proj.weight" : "q_proj.weight",
                           shape->nope + shape->rope, rank ? rank : input_width);
    Matrix kv_b =
        by_head(config, scope, "kv_b_proj.weight", shape->nope + shape->value, shape->latent);
    kv_b.role = ROLE_PLAIN;
    Matrix output =
        residual_matrix(config, scope, "o_proj.weight", config->whole.heads * shape->value,
                        shape->heads * shape->value);
    weights->down = loader_place(loader, &down);
    weights->latent_gain = place_gain(loader, scope, "kv_a_layernorm.weight", shape->latent);
    weights->query = loader_place(loader, &query);
    weights->kv_b = loader_place(loader, &kv_b);
    weights->output = loader_place(loader, &output);
    if (config->options.attention == ATTENTION_ABSORBED) absorb_split(loader, weights);
    if (config->options.attention == ATTENTION_MERGED) absorb_merge(loader, weights);
    indexer_place(loader, scope, input_width, layer);
}

static AttentionCost cost(const ModelConfig *config, const LayerWeights *layer) {
    const MlaWeights *weights = &layer->mla;
    MlaShape shape = config->mla.shape;
    // W_UK and W_UV together are kv_b_proj.
    double by_head =
        config->options.attention == ATTENTION_MERGED
            ? weight_bytes(&weights->merged_query) + weight_bytes(&weights->merged_output)
            : weight_bytes(&weights->query) + weight_bytes(&weights->kv_b) +
                  weight_bytes(&weights->output);
    AttentionCost cost = {
        .weight_bytes = weight_bytes(&weights->down) + by_head,
        .flops_per_row = weight_flops(&weights->down) + weight_flops(&weights->query) +
                         weight_flops(&weights->kv_b) + weight_flops(&weights->output),
        .flops_per_pair = 2.0 * shape.heads * (shape.nope + shape.rope + shape.value)};
    indexer_add_cost(config, layer, &cost);
    return cost;
}

static void add_limits(const ModelConfig *config, DeviceLimits *limits) {
    limits->shape = config->mla.shape;
    limits->indexer = config->mla.indexer;
}

const AttentionType mla_attention = {
    .has_decode_path = true,
    .read = read_keys,
    .take_share = take_share,
    .describe = describe,
    .describe_cache = describe_cache,
    .place = place,
    .cost = cost,
    .allocate = mla_allocate,
    .add_limits = add_limits,
    .run = mla_run,
    .write_cache = mla_write_cache,
};
