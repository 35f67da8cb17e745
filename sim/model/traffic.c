#include "sim/model/traffic.h"

#include "kernels/cache_entry.h"
#include "sim/model/attention/attention.h"

// A checkpoint has one FP8 scale for 16,384 weights, which counts for nothing.
double weight_bytes(const Weight *weight) {
    if (!weight->data) return 0;
    size_t scales = weight->type == DTYPE_FP8 ? 0 : weight_scale_count(weight);
    return (double)(weight->rows * weight_row_bytes(weight) +
                    dtype_bytes(weight->scale_type, scales));
}

double weight_flops(const Weight *weight) {
    return weight->data ? 2.0 * weight->rows * weight->columns : 0;
}

static double mlp_flops(const Mlp *mlp) {
    return weight_flops(&mlp->gate_up) + weight_flops(&mlp->down);
}

static double row_flops(const LayerWeights *layer) {
    double flops = mlp_flops(&layer->shared);
    const Routing *routing = &layer->routing;
    if (!routing->experts) return flops;
    return flops + weight_flops(&layer->router) +
           mlp_flops(&layer->experts) / routing->experts * routing->top_k;
}

static double mlp_bytes(const Mlp *mlp) {
    return weight_bytes(&mlp->gate_up) + weight_bytes(&mlp->down);
}

Traffic layers_traffic(const Model *model, const LayerWeights *layers, int count) {
    const ModelConfig *config = &model->config;
    DType dtype = device_info(model->device)->dtype;
    Traffic traffic = {0};
    for (const LayerWeights *layer = layers; layer < layers + count; layer++) {
        AttentionCost attention = config->attention->cost(config, layer);
        CacheLayout cache = cache_layout_of(config, dtype, layer->index, 1);
        double all_planes = (double)cache_layout_token_bytes(&cache);
        double attended = entry_bytes(cache.planes[0].format, cache.planes[0].width, dtype);
        if (!layer->window) { // a floor must not count what a window may hide
            traffic.per_token += attended;
            traffic.flops_per_pair += attention.flops_per_pair;
        }
        traffic.top_k = attention.top_k;
        traffic.indexer.fixed += attention.indexer_bytes;
        traffic.indexer.per_token += all_planes - attended;
        traffic.indexer.flops_per_pair += attention.indexer_flops_per_pair;
        traffic.flops_per_row += attention.flops_per_row + row_flops(layer);
        traffic.fixed += attention.weight_bytes + mlp_bytes(&layer->shared);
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
