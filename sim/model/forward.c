#include "sim/model/forward.h"

#include "base/memory.h"
#include "sim/model/attention/mla.h"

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
    return (size_t)forward->setup.context * forward->config->shape.rope;
}

void forward_allocate(Forward *forward, Pool *pool, const Model *model, ForwardSetup setup) {
    const ModelConfig *config = &model->config;
    *forward = (Forward){.device = model->device,
                         .config = config,
                         .attention = model->options.attention,
                         .dtype = device_info(model->device)->dtype,
                         .setup = setup,
                         .softmax_scale = config->softmax_scale};
    forward->residual = forward_new_view(forward, pool, setup.rows, config->hidden);
    forward->update = forward_new_view(forward, pool, setup.rows, config->hidden);
    forward->normed = forward_new_view(forward, pool, setup.rows, config->hidden);
    forward->rotations = POOL_NEW(pool, float, rotation_count(forward));
    attention_allocate(forward, pool);
}

static DeviceLimits limits_of(const Forward *forward) {
    const ModelConfig *config = forward->config;
    int mlp_width = max_int(config->dense_width, config->shared_width);
    return (DeviceLimits){.rows = forward->setup.rows,
                          .spans = forward->setup.spans,
                          .decode_rows = forward->setup.decode_rows,
                          .context = forward->setup.context,
                          .hidden = config->hidden,
                          .vocabulary = config->head_rows,
                          .mlp_width = mlp_width,
                          .experts = config->routing.experts,
                          .top_k = config->routing.top_k,
                          .expert_width = config->expert_width,
                          .shape = config->shape};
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

void forward_finish(const Forward *forward, const Pass *pass, const float *gain) {
    if (!pass->started && !gain) return;
    NormArgs norm = {.input = pass->started ? forward->update : forward->residual,
                     .gain = gain,
                     .epsilon = forward->config->norm_epsilon,
                     .rows = pass->rows.count,
                     .width = forward->config->hidden};
    if (pass->started) norm.residual = forward->residual;
    if (gain) norm.output = forward->normed;
    op_norm(forward->device, &norm);
}

void layer_forward(const Forward *forward, const LayerWeights *weights, Pass *pass) {
    forward_finish(forward, pass, weights->input_gain);
    attention_forward(forward, weights, pass);
    pass->started = true;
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
                                                        .rows = pass->rows.count});
}

void stack_forward(const Forward *forward, const Model *model, const Cache *cache, Pass *pass) {
    forward_embed(forward, &model->embedding, &pass->rows);
    for (int layer = 0; layer < model->config.layers; layer++) {
        pass->cache = cache_layer(cache, layer);
        layer_forward(forward, &model->layers[layer], pass);
    }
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
