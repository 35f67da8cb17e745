// Arguments of the operations around attention. Sums are accumulated in fp32.
#pragma once

#include "kernels/attention.h"

// Seeded values, uniform with mean 0 and the given deviation. Element i is
// (2 * random_uniform(random_key(key, i)) - 1) * sqrt(3) * deviation, rounded to `type`.
typedef struct {
    void *data;
    DType type;
    size_t count;
    uint64_t key;
    float deviation;
} FillRandomArgs;

typedef struct {
    Weight table; // [vocabulary, hidden], with no scales
    const int32_t *token;
    const int32_t *position; // optional: a row at position 0 gives zeros
    View output;
    int rows;
} EmbedArgs;

// RMS norm. With a residual: residual += input, and the sum is what is normalised.
// `output` may be `input`. With no output it only adds.
typedef struct {
    View input, residual, output;
    const float *gain;
    float epsilon;
    int rows, width;
    // As in the weight that the next operation multiplies the output by: a GPU rounds it at once.
    bool fp8_inputs, power_of_two_inputs;
} NormArgs;

// output[to[i]] = input[from[i]]. An absent index array means i. No input, or NO_ROW in `from`,
// gives zeros; NO_ROW in `to` writes nothing.
typedef struct {
    View input, output;
    const int32_t *from, *to;
    int rows, width;
} CopyRowsArgs;

// output = input × weightᵀ
typedef struct {
    const char *label; // a literal that names it in profiles
    View input, output;
    Weight weight;
    int rows;
    bool fp32_output; // for logits
    bool accumulate;  // output += ...
} MatmulArgs;

// One product per head. `weight` is [heads * outputs, inputs], with no scales.
typedef struct {
    const char *label;
    HeadView input, output;
    Weight weight;
    int rows, heads;
    RopeAndCacheArgs rope; // optional: independent work, which a GPU may do in the same launch
} HeadMatmulArgs;

// down(silu(gate(x)) * up(x)). For experts, each matrix is theirs stacked in order.
typedef struct {
    Weight gate_up; // [2 * width, hidden]: the gate's rows, then the up projection's
    Weight down;    // [hidden, width]
} Mlp;

typedef enum { SCORE_SOFTMAX, SCORE_SIGMOID } RouterScore;
typedef enum { GROUP_BY_BEST, GROUP_BY_BEST_TWO } GroupScore; // BEST_TWO adds them

// Scores come from fp32 logits. The bias, if any, is added for choosing only. Experts outside the
// `top_groups` best groups are not chosen. Ties go to the lower index. The chosen experts weigh
// score * scale, or with `normalize`, score / (their sum + 1e-20) * scale.
typedef struct {
    int experts, top_k; // no experts: a dense layer
    int groups, top_groups;
    RouterScore score;
    GroupScore group_score;
    bool normalize;
    float scale;
} Routing;

// output = shared(input) + the weighted sum of the routed experts. Deterministic.
typedef struct {
    View input, output;
    Mlp shared; // a dense layer's MLP, or the shared experts as one; may be absent (NULL data)
    Mlp experts;
    Weight router;            // [experts, hidden], with no scales; CUDA also takes fp32
    const float *router_bias; // optional
    Routing routing;
    const int32_t *live_rows; // [1] later rows are fillers, and go to no expert
    int32_t *experts_touched; // optional [1]: += the number of distinct experts chosen
    int rows;
    NormArgs next_norm; // optional, with a residual: runs on `output`, which then means nothing
} FeedForwardArgs;
