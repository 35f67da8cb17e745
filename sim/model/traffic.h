// The bytes that a pass cannot avoid reading, from which a step's floor follows.
#pragma once

#include "sim/model/model.h"

typedef struct {
    double fixed;      // the weights that every pass reads
    double per_expert; // for each routed expert that a layer touches
    double per_token;  // of cache, over all the layers
    int moe_layers;
} Traffic;

double weight_bytes(const Weight *weight);
// Of `count` layers of that model, on the decode path.
Traffic layers_traffic(const Model *model, const LayerWeights *layers, int count);
double traffic_bytes(const Traffic *traffic, int passes, int experts_touched, double tokens_seen);
