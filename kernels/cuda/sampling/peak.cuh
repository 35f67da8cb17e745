// The largest logit of a row, and the softmax's denominator.
#pragma once

#include "kernels/cuda/common.cuh"

#include <climits>

struct Peak {
    float logit = -INFINITY;
    int token = INT_MAX; // stays so where no logit is above -infinity

    // A thread must offer its tokens in rising order. NaN never wins.
    __device__ void offer(float other_logit, int other_token) {
        if (other_logit > logit) *this = {other_logit, other_token};
    }

    __device__ int token_or_zero() const {
        return token == INT_MAX ? 0 : token;
    }
};

struct Min {
    __device__ int operator()(int a, int b) const {
        return min(a, b);
    }
};

__device__ inline Peak block_peak(Peak mine) {
    float best = block_max(mine.logit);
    return {best, block_reduce(mine.logit == best ? mine.token : INT_MAX, Min{}, INT_MAX)};
}

// Calls `visit(value, token)` on this thread's share of [begin, end).
template <typename Visit>
__device__ void for_each_token(const float *row, int begin, int end, Visit visit) {
    for_each_in_batches(
        begin, end, [row](int token) { return row[token]; }, visit);
}

__device__ inline Peak find_peak(const float *logits, int begin, int end) {
    Peak mine;
    for_each_token(logits, begin, end, [&](float logit, int token) { mine.offer(logit, token); });
    return block_peak(mine);
}

// The block's sum of `term(value)` over [begin, end).
template <typename Term>
__device__ float sum_over_tokens(const float *row, int begin, int end, Term term) {
    float sum = 0;
    for_each_token(row, begin, end, [&](float value, int) { sum += term(value); });
    return block_sum(sum);
}
