// A kind of attention block. A family chooses one, and nothing else asks which it is.
#pragma once

#include "sim/model/families/families.h"
#include "sim/model/forward.h"

typedef struct {
    double weight_bytes;   // that a pass on the decode path reads
    double flops_per_row;  // of the products, on the prefill path
    double flops_per_pair; // of a row's attention to one token, on the prefill path
    // Sparse attention: a row attends to `top_k` tokens, and its indexer meets them all.
    int top_k;
    double indexer_bytes, indexer_flops_per_pair;
} AttentionCost;

typedef struct AttentionType {
    bool has_decode_path; // one of its own, which `attention`, `query_len` and `planner` set up

    // Its own keys, the rotations and the softmax scale. The rest of the config has been read.
    void (*read)(const ConfigReader *reader, const Family *family, ModelConfig *config);
    bool (*take_share)(ModelConfig *config, int ranks, Error *err); // `heads` is already a rank's
    // For `inspect`: its sizes as JSON members, and in words.
    void (*describe)(const ModelConfig *config, json_t *sizes, Text *words);
    void (*describe_cache)(const ModelConfig *config, CachePlane planes[MAX_CACHE_PLANES]);
    void (*place)(Loader *loader, const char *scope, int input_width, LayerWeights *layer);
    AttentionCost (*cost)(const ModelConfig *config, const LayerWeights *layer);

    void (*allocate)(Forward *forward, Pool *pool);
    void (*add_limits)(const ModelConfig *config, DeviceLimits *limits);
    // From `input` to the forward's `update`.
    void (*run)(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input);
    void (*write_cache)(const Forward *forward, const LayerWeights *layer, const Pass *pass,
                        View input);
} AttentionType;

// The first plane of the pass's cache, with the layer's own scales.
static inline PagedCache scaled_cache(const Pass *pass, const LayerWeights *layer) {
    PagedCache cache = pass->cache.planes[0];
    cache.format.scale = layer->key_scale ? layer->key_scale : 1;
    cache.format.value_scale = layer->value_scale ? layer->value_scale : cache.format.scale;
    return cache;
}

extern const AttentionType mla_attention, gqa_attention;
