// Logits to probabilities. Top-k and top-p need no sort: each is a cut-off, found digit by digit.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/sampling/peak.cuh"

namespace {

constexpr int DIGIT_BITS = 4, DIGITS = 1 << DIGIT_BITS;
constexpr int THREADS = DIGITS * WARP; // a warp adds up each digit's bins

struct CutoffMemory {
    float bins[DIGITS][THREADS]; // private to a thread, so the order of additions is fixed
    double totals[DIGITS];
};

// Weighs, by their digit at `shift`, the tokens whose higher digits are those of `prefix`.
template <typename Weigh>
__device__ void weigh_digits(CutoffMemory &memory, const float *logits, int vocabulary,
                             uint32_t prefix, int shift, Weigh weigh) {
    for (int digit = 0; digit < DIGITS; digit++) memory.bins[digit][threadIdx.x] = 0;
    for_each_token(logits, 0, vocabulary, [&](float logit, int) {
        uint32_t digit = (order_key(logit) ^ prefix) >> shift;
        if (digit < DIGITS) memory.bins[digit][threadIdx.x] += weigh(logit);
    });
    __syncthreads();
    int digit = threadIdx.x / WARP;
    double total = 0;
    for (int i = threadIdx.x % WARP; i < THREADS; i += WARP) total += memory.bins[digit][i];
    total = warp_reduce(total, Add{});
    if (threadIdx.x % WARP == 0) memory.totals[digit] = total;
    __syncthreads();
}

// The highest key such that the tokens at or above it weigh at least `wanted`.
template <typename Weigh>
__device__ uint32_t find_cutoff(CutoffMemory &memory, const float *logits, int vocabulary,
                                double wanted, Weigh weigh) {
    uint32_t prefix = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        weigh_digits(memory, logits, vocabulary, prefix, shift, weigh);
        int digit = DIGITS - 1;
        for (; digit > 0; digit--) {
            double total = memory.totals[digit];
            if (total > 0 && total >= wanted) break;
            wanted -= total;
        }
        prefix |= (uint32_t)digit << shift;
    }
    return prefix;
}

__global__ void distribution_kernel(DistributionArgs args) {
    __shared__ CutoffMemory memory;
    take_turn();
    int vocabulary = args.vocabulary;
    const float *logits = args.logits + (int64_t)blockIdx.x * vocabulary;
    float *probabilities = args.probabilities + (int64_t)blockIdx.x * vocabulary;
    Sampling sampling = args.sampling[blockIdx.x];
    Peak peak = find_peak(logits, 0, vocabulary);
    if (!(sampling.temperature > 0) || !isfinite(peak.logit)) {
        for (int token = threadIdx.x; token < vocabulary; token += THREADS) {
            probabilities[token] = token == peak.token_or_zero();
        }
        return;
    }
    uint32_t cutoff = 0;
    auto weight = [&](float logit) {
        bool kept = order_key(logit) >= cutoff && !isnan(logit);
        return kept ? expf((logit - peak.logit) / sampling.temperature) : 0;
    };
    if (sampling.top_k > 0 && sampling.top_k < vocabulary) {
        cutoff = find_cutoff(memory, logits, vocabulary, sampling.top_k,
                             [](float logit) { return isnan(logit) ? 0.0f : 1.0f; });
    }
    float mass = sum_over_tokens(logits, 0, vocabulary, weight);
    if (sampling.top_p < 1) {
        double wanted = (double)sampling.top_p * mass;
        cutoff = max(cutoff, find_cutoff(memory, logits, vocabulary, wanted, weight));
        mass = sum_over_tokens(logits, 0, vocabulary, weight);
    }
    for_each_token(logits, 0, vocabulary,
                   [&](float logit, int token) { probabilities[token] = weight(logit) / mass; });
}

} // namespace

void cuda_distribution(CudaDevice *device, const DistributionArgs *args) {
    launch(device, "distribution", distribution_kernel, {args->rows, THREADS}, *args);
}
