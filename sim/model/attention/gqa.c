#include "base/json.h"
#include "kernels/convert.h"
#include "sim/model/attention/attention.h"
#include "sim/model/families/placement.h"
#include "sim/model/families/rope.h"
#include "sim/model/traffic.h"

static void read_windows(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    int layers = config->full_layers;
    if (config_bool_or(reader, "use_sliding_window", false)) {
        config->window = config_int_or(reader, "sliding_window", 0, 0, MAX_CONTEXT);
    }
    int first = config_int_or(reader, "max_window_layers", layers, 0, MAX_CONTEXT);
    const json_t *types = config_value(reader, "layer_types");
    for (int layer = 0; layer < layers; layer++) {
        const char *type = json_string_value(json_array_get(types, layer));
        bool listed = string_equals(type, "sliding_attention");
        if (types && !listed && !string_equals(type, "full_attention")) {
            config_refuse(
                reader, "layer_types",
                "must give \"full_attention\" or \"sliding_attention\" for each of the %d layers",
                layers);
        }
        config->slides[layer] = family->window_everywhere || (types ? listed : layer >= first);
    }
}

static void read_keys(const ConfigReader *reader, const Family *family, ModelConfig *config) {
    GqaConfig *gqa = &config->gqa;
    int heads = config->whole.heads;
    gqa->whole_key_heads = config_int_or(reader, "num_key_value_heads", heads, 1, heads);
    if (heads % gqa->whole_key_heads) {
        config_refuse(reader, "num_key_value_heads", "must divide the %d attention heads", heads);
    }
    int size = config_int_or(reader, "head_dim", config->hidden / heads, 2, MAX_HEAD_SIZE);
    if (size % 2 || size < 2 || size > MAX_HEAD_SIZE) {
        config_refuse(reader, "head_dim", "is %d, but must be even and from 2 to %d", size,
                      MAX_HEAD_SIZE);
    }
    gqa->shape.head_size = size;
    gqa->output_bias = !family->always_qkv_bias && config_bool_or(reader, "attention_bias", false);
    gqa->qkv_bias = family->always_qkv_bias || gqa->output_bias;
    gqa->head_norms = family->head_norms;
    read_windows(reader, family, config);

    rope_read(reader, size, config);
    config->yarn_factor = 1; // only DeepSeek's attention puts YaRN into the softmax scale
    config->softmax_scale = 1 / sqrtf(size);
    // Qwen's users switch YaRN on without raising max_position_embeddings, and vLLM follows them.
    double stretched =
        config->rope.fast_turns > 0 ? 0 : config->rope.factor * config->rope.trained_context;
    if (stretched > config->context) {
        config->context = (int)fmin(stretched, MAX_CONTEXT);
        config->context_key = "YaRN's factor";
    }
}

// With more ranks than key heads, several ranks hold the same one.
static bool take_share(ModelConfig *config, int ranks, Error *err) {
    int whole = config->gqa.whole_key_heads;
    config->gqa.shape.heads = config->heads;
    config->gqa.shape.key_heads = max_int(whole / ranks, 1);
    return whole % ranks == 0 || ranks % whole == 0 ||
           error_input(err,
                       "tensor_parallel = %d neither divides nor is a multiple of "
                       "num_key_value_heads, which is %d",
                       ranks, whole);
}

static void describe(const ModelConfig *config, json_t *sizes, Text *words) {
    GqaShape shape = config->gqa.shape;
    int sliding = 0;
    for (int i = 0; config->window && i < config->layers; i++) sliding += config->slides[i];
    json_put_int(sizes, "key_value_heads", shape.key_heads);
    json_put_int(sizes, "head_dim", shape.head_size);
    json_put_int(sizes, "sliding_window", sliding ? config->window : 0);
    text_printf(words, "%d heads of %d, grouped over %d key and value heads", shape.heads,
                shape.head_size, shape.key_heads);
    if (sliding) text_printf(words, "; a window of %d in %d layers", config->window, sliding);
}

static void describe_cache(const ModelConfig *config, CachePlane planes[MAX_CACHE_PLANES]) {
    planes[0].width = 2 * config->gqa.shape.key_heads * config->gqa.shape.head_size;
    // A drafter of a target with fp8_ds_mla has the one FP8 format that it can.
    if (config->options.cache_dtype != CACHE_DTYPE_AUTO)
        planes[0].format = (EntryFormat){.encoding = CACHE_FP8, .scale = 1, .value_scale = 1};
}

// One after the other, each cut to this rank's heads. The second name may be NULL.
static const float *place_biases(Loader *loader, const char *scope, const char *first,
                                 const char *second, MatrixPart of) {
    return loader_place(
               loader, &(Matrix){.scope = scope,
                                 .parts = {{.name = first, .rows = 1}, {.name = second, .rows = 1}},
                                 .columns = of.rows,
                                 .kept_columns = of.kept_rows,
                                 .role = ROLE_VECTOR})
        .data;
}

static const void *place_output_bias(Loader *loader, const char *scope) {
    int hidden = loader->config->hidden;
    DType type = loader->device->dtype;
    Weight bias = loader_allocate(loader, type, 1, hidden);
    loader->parameters += hidden;
    float *values = NEW(float, hidden);
    void *packed = allocate(hidden, dtype_size(type));
    if (read_floats(loader, scope, "o_proj.bias", hidden, values) && loader_fills(loader)) {
        convert_from_floats(packed, type, values, hidden);
        device_upload(loader->pool->device, (void *)bias.data, packed, weight_row_bytes(&bias));
    }
    free(values);
    free(packed);
    return bias.data;
}

static void place(Loader *loader, const char *scope, int input_width, LayerWeights *layer) {
    const ModelConfig *config = loader->config;
    const GqaConfig *gqa = &config->gqa;
    GqaWeights *weights = &layer->gqa;
    int size = gqa->shape.head_size;
    MatrixPart query = {.name = "q_proj.weight",
                        .rows = config->whole.heads * size,
                        .kept_rows = config->heads * size};
    MatrixPart key = {.name = "k_proj.weight",
                      .rows = gqa->whole_key_heads * size,
                      .kept_rows = gqa->shape.key_heads * size};
    Matrix qkv = linear_matrix(scope, query.name, query.rows, input_width);
    qkv.parts[0] = query;
    qkv.parts[1] = qkv.parts[2] = key;
    qkv.parts[2].name = "v_proj.weight";
    Matrix output = residual_matrix(config, scope, "o_proj.weight", query.rows, query.kept_rows);
    weights->qkv = loader_place(loader, &qkv);
    weights->output = loader_place(loader, &output);
    if (gqa->qkv_bias) {
        weights->query_bias = place_biases(loader, scope, "q_proj.bias", NULL, query);
        weights->key_value_bias = place_biases(loader, scope, "k_proj.bias", "v_proj.bias", key);
    }
    if (gqa->output_bias) weights->output_bias = place_output_bias(loader, scope);
    if (gqa->head_norms) {
        weights->query_gain = place_gain(loader, scope, "q_norm.weight", size);
        weights->key_gain = place_gain(loader, scope, "k_norm.weight", size);
    }
}

static AttentionCost cost(const ModelConfig *config, const LayerWeights *layer) {
    const GqaWeights *weights = &layer->gqa;
    return (AttentionCost){
        .weight_bytes = weight_bytes(&weights->qkv) + weight_bytes(&weights->output),
        .flops_per_row = weight_flops(&weights->qkv) + weight_flops(&weights->output),
        .flops_per_pair = 4.0 * config->heads * config->gqa.shape.head_size};
}

static int query_width(const Forward *forward) {
    return forward->config->heads * forward->config->gqa.shape.head_size;
}

static void allocate_buffers(Forward *forward, Pool *pool) {
    GqaShape shape = forward->config->gqa.shape;
    int rows = forward->setup.rows, key_value_width = 2 * shape.key_heads * shape.head_size;
    forward->gqa.qkv =
        forward_new_view(forward, pool, rows, query_width(forward) + key_value_width);
    forward->gqa.head_outputs = forward_new_view(forward, pool, rows, query_width(forward));
}

static void add_limits(const ModelConfig *config, DeviceLimits *limits) {
    limits->gqa = config->gqa.shape;
}

// Projects the input, with or without its queries, and fills the cache.
static void prepare(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input,
                    bool queries) {
    const GqaWeights *weights = &layer->gqa;
    int skipped = queries ? 0 : query_width(forward);
    op_matmul(forward->device,
              &(MatmulArgs){.label = "qkv_proj",
                            .input = input,
                            .output = view_from(forward, forward->gqa.qkv, 0, skipped),
                            .weight = weight_after(&weights->qkv, skipped),
                            .rows = pass->rows.count});
    op_gqa_rope_and_cache(forward->device, &(GqaRopeAndCacheArgs){
                                               .query = queries ? forward->gqa.qkv : (View){0},
                                               .key_value = view_from(forward, forward->gqa.qkv, 0,
                                                                      query_width(forward)),
                                               .query_bias = weights->query_bias,
                                               .key_value_bias = weights->key_value_bias,
                                               .query_gain = weights->query_gain,
                                               .key_gain = weights->key_gain,
                                               .epsilon = forward->config->norm_epsilon,
                                               .rotations = forward->rotations,
                                               .interleaved = forward->config->rope.interleaved,
                                               .cache_entries = pass->cache.planes[0].entries,
                                               .cache_format = scaled_cache(pass, layer).format,
                                               .rows = pass->rows,
                                               .shape = forward->config->gqa.shape,
                                           });
}

static void run(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input) {
    const GqaWeights *weights = &layer->gqa;
    prepare(forward, layer, pass, input, true);
    op_attend_gqa(forward->device, &(AttendGqaArgs){.query = forward->gqa.qkv,
                                                    .output = forward->gqa.head_outputs,
                                                    .cache = scaled_cache(pass, layer),
                                                    .rows = pass->rows,
                                                    .shape = forward->config->gqa.shape,
                                                    .scale = forward->softmax_scale,
                                                    .window = layer->window,
                                                    .tail = pass->tail,
                                                    .kernel = forward->setup.decode_kernel});
    if (weights->output_bias) {
        op_copy_rows(forward->device, &(CopyRowsArgs){.input = {(void *)weights->output_bias, 0},
                                                      .output = forward->update,
                                                      .rows = pass->rows.count,
                                                      .width = forward->config->hidden});
    }
    op_matmul(forward->device, &(MatmulArgs){.label = "o_proj",
                                             .input = forward->gqa.head_outputs,
                                             .output = forward->update,
                                             .weight = weights->output,
                                             .rows = pass->rows.count,
                                             .accumulate = weights->output_bias != NULL});
}

static void write_cache(const Forward *forward, const LayerWeights *layer, const Pass *pass,
                        View input) {
    prepare(forward, layer, pass, input, false);
}

const AttentionType gqa_attention = {
    .read = read_keys,
    .take_share = take_share,
    .describe = describe,
    .describe_cache = describe_cache,
    .place = place,
    .cost = cost,
    .allocate = allocate_buffers,
    .add_limits = add_limits,
    .run = run,
    .write_cache = write_cache,
};
