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

double traffic_weight_bytes(const Traffic *traffic, int passes, int experts_touched) {
    return (traffic->fixed + traffic->indexer.fixed) * passes +
           traffic->per_expert * experts_touched;
}

static int tokens_attended(const Traffic *traffic, int context) {
    return traffic->top_k ? min_int(context, traffic->top_k) : context;
}

// At best, all rows of a request list the same tokens. Lists that hold every token need no scores.
double traffic_cache_bytes(const Traffic *traffic, int context) {
    int attended = tokens_attended(traffic, context);
    return traffic->per_token * attended +
           (attended < context ? traffic->indexer.per_token * context : 0);
}

// Of the rows at positions `first` to `end`, with all that each sees.
static double causal_pairs(int first, int end) {
    return end > first ? (end - first) * (first + (end - first + 1) / 2.0) : 0;
}

double traffic_flops(const Traffic *traffic, int before, int rows) {
    int end = before + rows, attended = tokens_attended(traffic, end);
    int first_choosing = max_int(before, attended);
    double pairs = causal_pairs(before, attended) + (double)(end - first_choosing) * attended;
    return traffic->flops_per_row * rows + traffic->flops_per_pair * pairs +
           traffic->indexer.flops_per_pair * causal_pairs(first_choosing, end);
}
