// Arguments of the operations on logits and probabilities: dense fp32 [rows, vocabulary].
// All are deterministic, and any token that they give is inside the vocabulary, even after NaN.
#pragma once

#include "kernels/tensor.h"

typedef struct {
    float temperature; // 0 is greedy
    float top_p;       // 1 keeps all
    int32_t top_k;     // 0 keeps all
} Sampling;

// A value that is not finite fails the device with `message`, which shows after the next wait.
typedef struct {
    const char *message; // a literal
    const float *values; // dense [rows, width]
    const int32_t *live; // optional [1]: rows from here on are not checked
    int rows, width;
} CheckFiniteArgs;

// Ties go to the lowest token.
typedef struct {
    const float *logits;
    int32_t *token;
    float *confidence; // optional: that token's probability at temperature 1
    int rows, vocabulary;
} ArgmaxArgs;

// Temperature, then top-k, then top-p (the fewest likeliest tokens whose mass reaches p), then
// normalised. Tokens that tie with the last one kept are kept. Greedy gives all to the argmax.
typedef struct {
    const float *logits;
    const Sampling *sampling; // [rows]
    float *probabilities;
    int rows, vocabulary;
} DistributionArgs;

// "Tempered" is at the row's temperature, or at 1 where that is 0, with no top-k or top-p.
typedef struct {
    float logprob, top_logprob; // of the token and of the argmax, at temperature 1
    float tempered_logprob, tempered_entropy;
    int32_t rank; // how many tokens have a higher logit
} TokenStats;

typedef struct {
    const float *logits;
    const int32_t *token;     // [rows]
    const Sampling *sampling; // [rows]
    TokenStats *stats;
    int rows, vocabulary;
} TokenStatsArgs;

// One draw from max(weight * kept[kept_row] - removed[removed_row], 0), by inverting its cumulative
// sum in token order. Where that has no mass, the draw is from kept[kept_row].
typedef struct {
    int32_t kept_row, removed_row; // NO_ROW removes nothing
    float weight, uniform;
} Draw;

typedef struct {
    const float *kept, *removed;
    const Draw *draws; // [count]
    int32_t *token;    // [count]
    float *mass;       // optional [count]: the sum of that difference
    int count, vocabulary;
} DrawArgs;
