#include "sim/model/traffic.h"

double weight_bytes(const Weight *weight) {
    if (!weight->data) return 0;
    return (double)weight->rows * weight->columns * (double)dtype_size(weight->type);
}

double weight_flops(const Weight *weight) {
    return weight->data ? 2.0 * weight->rows * weight->columns : 0;
}

static double mlp_flops(const Mlp *mlp) {
    return weight_flops(&mlp->gate_up) + weight_flops(&mlp->down);
}

static double row_flops(const LayerWeights *layer) {
    double flops = weight_flops(&layer->down) + weight_flops(&layer->query) +
                   weight_flops(&layer->kv_b) + weight_flops(&layer->output) +
                   mlp_flops(&layer->shared);
    const Routing *routing = &layer->routing;
    if (!routing->experts) return flops;
    return flops + weight_flops(&layer->router) +
           mlp_flops(&layer->experts) / routing->experts * routing->top_k;
}

static double mlp_bytes(const Mlp *mlp) {
    return weight_bytes(&mlp->gate_up) + weight_bytes(&mlp->down);
}

static double attention_bytes(const LayerWeights *layer, AttentionKind attention) {
    double bytes = weight_bytes(&layer->down);
    if (attention == ATTENTION_MERGED) {
        return bytes + weight_bytes(&layer->merged_query) + weight_bytes(&layer->merged_output);
    }
    // W_UK and W_UV together are kv_b_proj.
    return bytes + weight_bytes(&layer->query) + weight_bytes(&layer->kv_b) +
           weight_bytes(&layer->output);
}

Traffic layers_traffic(const Model *model, const LayerWeights *layers, int count) {
    AttentionKind attention = model->options.attention;
    size_t element = dtype_size(device_info(model->device)->dtype);
    Traffic traffic = {.per_token =
                           (double)element * count * config_cache_width(&model->config, attention)};
    MlaShape shape = model->config.shape;
    traffic.flops_per_pair = 2.0 * count * shape.heads * (shape.nope + shape.rope + shape.value);
    for (const LayerWeights *layer = layers; layer < layers + count; layer++) {
        traffic.flops_per_row += row_flops(layer);
        traffic.fixed += attention_bytes(layer, attention) + mlp_bytes(&layer->shared);
        if (!layer->routing.experts) continue;
        traffic.fixed += weight_bytes(&layer->router);
        traffic.per_expert = mlp_bytes(&layer->experts) / layer->routing.experts;
        traffic.moe_layers++;
    }
    return traffic;
}

double traffic_bytes(const Traffic *traffic, int passes, int experts_touched, double tokens_seen) {
    return traffic->fixed * passes + traffic->per_expert * experts_touched +
           traffic->per_token * tokens_seen;
}

double traffic_flops(const Traffic *traffic, int rows, double pairs) {
    return traffic->flops_per_row * rows + traffic->flops_per_pair * pairs;
}
