// The bytes that a pass cannot avoid reading, from which a step's floor follows, and the
// arithmetic that a prefill cannot avoid.
#pragma once

#include "sim/model/model.h"

// Sparse attention's indexers, which meet every token.
typedef struct {
    double fixed, per_token, flops_per_pair;
} IndexerTraffic;

typedef struct {
    double fixed;      // the weights that every pass reads
    double per_expert; // for each routed expert that a layer touches
    double per_token;  // of cache, over all the layers
    int moe_layers;
    double flops_per_row;  // of the products
    double flops_per_pair; // of a row's attention to one token, on the prefill path
    int top_k;             // if not 0, a row attends to no more tokens
    IndexerTraffic indexer;
} Traffic;

double weight_bytes(const Weight *weight);
double weight_flops(const Weight *weight); // for one row
// Of `count` layers of that model, on the decode path.
Traffic layers_traffic(const Model *model, const LayerWeights *layers, int count);
double traffic_weight_bytes(const Traffic *traffic, int passes, int experts_touched);
double traffic_cache_bytes(const Traffic *traffic, int context); // of one request in one pass
// Of so many rows of a request, which has `before` tokens cached.
double traffic_flops(const Traffic *traffic, int before, int rows);
