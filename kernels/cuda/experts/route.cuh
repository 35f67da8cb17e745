// Chooses each row's experts, and sorts the (row, expert) pairs into groups by expert.
#pragma once

#include "kernels/cuda/products/product.cuh"

constexpr int MAX_EXPERTS = 1024, MAX_TOP_K = WARP, MAX_EXPERT_GROUPS = WARP;

struct Choice {
    int32_t expert;
    int32_t place; // among the sorted pairs; a filler has none
    float weight;
};

struct RouteArgs {
    const float *logits; // [rows, experts]
    const float *bias;
    Routing routing;
    const int32_t *live_rows;
    int32_t *experts_touched;
    int rows, group_rows;
    Choice *choices;  // [rows, top_k]
    int32_t *source;  // [rows * top_k] the row of each sorted pair
    RowGroup *groups; // [group_count]
    int group_count;
    int32_t *groups_used;
    unsigned *counters; // to clear, for the products
    int counter_count;
};

// The most groups that any routing of `pairs` can need.
inline int most_groups(int pairs, int experts, int group_rows) {
    return (pairs + min_int(pairs, experts) * (group_rows - 1)) / group_rows;
}

void route(CudaDevice *device, const RouteArgs &args);
