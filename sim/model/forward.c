#include "sim/model/forward.h"

#include "base/memory.h"
#include "sim/model/attention/attention.h"

View forward_new_view(const Forward *forward, Pool *pool, int rows, int width) {
    return (View){pool_allocate(pool, (size_t)rows * width * dtype_size(forward->dtype)), width};
}

View view_from(const Forward *forward, View view, int row, int column) {
    view.data = (char *)view.data + (row * view.stride + column) * dtype_size(forward->dtype);
    return view;
}

size_t forward_state_bytes(const Forward *forward, int rows) {
    return (size_t)rows * forward->config->hidden * dtype_size(forward->dtype);
}

static size_t rotation_count(const Forward *forward) {
    return (size_t)forward->setup.context * forward->config->rope.width;
}

void forward_allocate(Forward *forward, Pool *pool, const Model *model, ForwardSetup setup) {
    const ModelConfig *config = &model->config;
    *forward = (Forward){.device = model->device,
                         .config = config,
                         .dtype = device_info(model->device)->dtype,
                         .setup = setup,
                         .softmax_scale = config->softmax_scale};
    forward->residual = forward_new_view(forward, pool, setup.rows, config->hidden);
    forward->update = forward_new_view(forward, pool, setup.rows, config->hidden);
    forward->normed = forward_new_view(forward, pool, setup.rows, config->hidden);
    forward->rotations = POOL_NEW(pool, float, rotation_count(forward));
    config->attention->allocate(forward, pool);
}

CacheLayout cache_layout_of(const ModelConfig *config, DType dtype, int first_layer, int layers) {
    CacheLayout layout = {.first_layer = first_layer, .layers = layers, .dtype = dtype};
    config->attention->describe_cache(config, layout.planes);
    return layout;
}

void forward_allocate_cache(const Forward *forward, Cache *cache, Pool *pool,
                            const BlockTable *table, int first_layer, int layers) {
    cache_allocate(cache, pool, table,
                   cache_layout_of(forward->config, forward->dtype, first_layer, layers));
}

static DeviceLimits limits_of(const Forward *forward) {
    const ModelConfig *config = forward->config;
    int mlp_width = max_int(config->dense_width, config->shared_width);
    DeviceLimits limits = {.rows = forward->setup.rows,
                           .spans = forward->setup.spans,
                           .decode_rows = forward->setup.decode_rows,
                           .context = forward->setup.context,
                           .hidden = config->hidden,
                           .vocabulary = config->head_rows,
                           .mlp_width = mlp_width,
                           .experts = config->routing.experts,
                           .top_k = config->routing.top_k,
                           .expert_width = config->expert_width};
    config->attention->add_limits(config, &limits);
    return limits;
}

size_t forward_scratch_bytes(const Forward *forward) {
    DeviceLimits limits = limits_of(forward);
    return device_scratch_bytes(forward->device, &limits);
}

void forward_prepare(Forward *forward) {
    float *rotations = NEW(float, rotation_count(forward));
    config_rotations(forward->config, forward->setup.context, rotations);
    device_upload(forward->device, forward->rotations, rotations,
                  rotation_count(forward) * sizeof(float));
    free(rotations);
    DeviceLimits limits = limits_of(forward);
    device_reserve_scratch(forward->device, &limits);
}

void forward_embed(const Forward *forward, const Weight *table, const Rows *rows) {
    op_embed(forward->device, &(EmbedArgs){.table = *table,
                                           .token = rows->token,
                                           .output = forward->residual,
                                           .rows = rows->count});
}

NormArgs forward_norm(const Forward *forward, NormArgs norm) {
    norm.fp8_inputs = forward->config->options.activations == ACTIVATIONS_FP8;
    norm.power_of_two_inputs = forward->config->quantization.power_of_two_scales;
    return norm;
}

static NormArgs state_norm(const Forward *forward, const Pass *pass, const float *gain) {
    NormArgs norm = {.input = pass->started ? forward->update : forward->residual,
                     .gain = gain,
                     .epsilon = forward->config->norm_epsilon,
                     .rows = pass->rows.count,
                     .width = forward->config->hidden};
    if (pass->started) norm.residual = forward->residual;
    if (gain) norm.output = forward->normed;
    return forward_norm(forward, norm);
}

void forward_finish(const Forward *forward, const Pass *pass, const float *gain) {
    if (!pass->started && !gain) return;
    NormArgs norm = state_norm(forward, pass, gain);
    op_norm(forward->device, &norm);
}

void layer_attention(const Forward *forward, const LayerWeights *weights, Pass *pass, View input) {
    forward->config->attention->run(forward, weights, pass, input);
    pass->started = true;
}

void layer_write_cache(const Forward *forward, const LayerWeights *weights, const Pass *pass,
                       View input) {
    forward->config->attention->write_cache(forward, weights, pass, input);
}

static void mlp_then_norm(const Forward *forward, const LayerWeights *weights, const Pass *pass,
                          NormArgs next_norm) {
    forward_finish(forward, pass, weights->mlp_gain);
    op_feed_forward(forward->device, &(FeedForwardArgs){.input = forward->normed,
                                                        .output = forward->update,
                                                        .shared = weights->shared,
                                                        .experts = weights->experts,
                                                        .router = weights->router,
                                                        .router_bias = weights->router_bias,
                                                        .routing = weights->routing,
                                                        .live_rows = pass->rows.live,
                                                        .experts_touched = pass->experts_touched,
                                                        .rows = pass->rows.count,
                                                        .next_norm = next_norm});
}

void layer_mlp(const Forward *forward, const LayerWeights *weights, const Pass *pass) {
    mlp_then_norm(forward, weights, pass, (NormArgs){0});
}

void layer_forward(const Forward *forward, const LayerWeights *weights, Pass *pass) {
    forward_finish(forward, pass, weights->input_gain);
    layer_attention(forward, weights, pass, forward->normed);
    layer_mlp(forward, weights, pass);
}

// Copies the state, which is about to enter `layer`, if the pass has a tap there.
// With `has_update`, the state is not yet all in `residual`.
static void take_taps(const Forward *forward, const Pass *pass, int layer, bool has_update) {
    int rows = pass->rows.count, hidden = forward->config->hidden;
    for (int i = 0; i < pass->taps.count; i++) {
        if (pass->taps.layers[i] != layer) continue;
        View tap = view_from(forward, pass->taps.output, 0, i * hidden);
        op_copy_rows(forward->device,
                     &(CopyRowsArgs){
                         .input = forward->residual, .output = tap, .rows = rows, .width = hidden});
        if (!has_update) continue;
        op_norm(
            forward->device,
            &(NormArgs){.input = forward->update, .residual = tap, .rows = rows, .width = hidden});
    }
}

// As layer_forward on each, but an MLP's last kernel also runs the next layer's first norm.
void stack_forward(const Forward *forward, const Model *model, const Cache *cache, Pass *pass) {
    int layers = model->config.layers;
    forward_embed(forward, &model->embedding, &pass->rows);
    forward_finish(forward, pass, model->layers[0].input_gain);
    for (int layer = 0; layer < layers; layer++) {
        const LayerWeights *weights = &model->layers[layer];
        take_taps(forward, pass, layer, false);
        pass->cache = cache_layer(cache, layer);
        layer_attention(forward, weights, pass, forward->normed);
        mlp_then_norm(forward, weights, pass,
                      layer + 1 < layers ? state_norm(forward, pass, weights[1].input_gain)
                                         : (NormArgs){0});
    }
    take_taps(forward, pass, layers, pass->started);
}

void forward_logits(const Forward *forward, const Weight *head, View states, int rows,
                    float *logits) {
    op_matmul(forward->device, &(MatmulArgs){.label = "lm_head",
                                             .input = states,
                                             .output = {logits, head->rows},
                                             .weight = *head,
                                             .rows = rows,
                                             .fp32_output = true});
}
