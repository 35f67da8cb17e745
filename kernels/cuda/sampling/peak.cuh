// The largest logit of a row, and the softmax's denominator.
#pragma once

#include "kernels/cuda/rendezvous.cuh"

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

// A few rows would leave the card idle, so a kernel may split row blockIdx.x into gridDim.y parts.
inline int parts_per_row(int rows, int vocabulary) {
    constexpr int fewest_tokens = 4096, most_parts = 64;
    if (rows == 0 || rows > RENDEZVOUS_COUNTERS) return 1;
    int most = min_int(RENDEZVOUS_PARTS / rows, most_parts);
    return min_int(divide_up(vocabulary, fewest_tokens), most);
}

struct RowPart {
    int begin, end;

    __device__ explicit RowPart(int vocabulary) {
        int length = divide_up(vocabulary, gridDim.y);
        begin = blockIdx.y * length;
        end = min(begin + length, vocabulary);
    }
};

struct RowSummary {
    Peak peak;
    float mass; // the sum of exp((logit - the peak's) / temperature); 0 at temperature 0
};

// True in one block of the row, whose summary then covers all its parts.
__device__ inline bool summarise_row(RowSummary &summary, const float *logits, int vocabulary,
                                     float temperature, Rendezvous *rendezvous) {
    RowPart mine(vocabulary);
    Peak &peak = summary.peak;
    auto weight = [&](float logit) {
        return logit > -INFINITY ? expf((logit - peak.logit) / temperature) : 0; // 0 for NaN too
    };
    peak = find_peak(logits, mine.begin, mine.end);
    summary.mass = temperature > 0 ? sum_over_tokens(logits, mine.begin, mine.end, weight) : 0;
    unsigned parts = gridDim.y;
    if (parts == 1) return true;

    float4 *results = rendezvous->parts + blockIdx.x * parts;
    if (threadIdx.x == 0)
        results[blockIdx.y] = {peak.logit, __int_as_float(peak.token), summary.mass};
    if (!last_to_arrive(&rendezvous->arrived[blockIdx.x], parts)) return false;
    float4 part = threadIdx.x < parts ? __ldcg(results + threadIdx.x)
                                      : float4{-INFINITY, __int_as_float(INT_MAX)};
    peak = block_peak({part.x, __float_as_int(part.y)});
    if (temperature > 0) summary.mass = block_sum(part.z * weight(part.x));
    return true;
}
