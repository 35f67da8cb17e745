// Grouped-query attention: its sizes, weights and activations.
#pragma once

#include "kernels/tensor.h"

typedef struct {
    GqaShape shape;
    int whole_key_heads; // over all ranks
    bool qkv_bias, output_bias, head_norms;
} GqaConfig;

typedef struct {
    Weight qkv;    // q_proj over k_proj over v_proj
    Weight output; // o_proj
    // All optional.
    const float *query_bias, *key_value_bias, *query_gain, *key_gain;
    const void *output_bias; // in the device's type
} GqaWeights;

typedef struct {
    View qkv, head_outputs;
} GqaBuffers;
