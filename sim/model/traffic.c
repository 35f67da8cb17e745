#include "sim/model/traffic.h"

double weight_bytes(const Weight *weight) {
    if (!weight->data) return 0;
    return (double)weight->rows * weight->columns * (double)dtype_size(weight->type);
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
    for (const LayerWeights *layer = layers; layer < layers + count; layer++) {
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
