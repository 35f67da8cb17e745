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

// All that a row's probabilities need besides its logits.
struct Shaping {
    float top_logit, mass;
    uint32_t cutoff;
    int certain_token; // takes all the probability, unless it is negative

    __device__ float weight(float logit, float temperature) const {
        bool kept = order_key(logit) >= cutoff && !isnan(logit);
        return kept ? expf((logit - top_logit) / temperature) : 0;
    }
};
static_assert(sizeof(Shaping) == sizeof(float4), "it passes through the rendezvous");

__device__ Shaping shape_row(const float *logits, int vocabulary, Sampling sampling,
                             const RowSummary &summary) {
    __shared__ CutoffMemory memory;
    Shaping shaping = {summary.peak.logit, summary.mass, 0, -1};
    if (!(sampling.temperature > 0) || !isfinite(shaping.top_logit)) {
        shaping.certain_token = summary.peak.token_or_zero();
        return shaping;
    }
    auto weight = [&](float logit) { return shaping.weight(logit, sampling.temperature); };
    auto cut = [&](double wanted, auto weigh) {
        shaping.cutoff =
            max(shaping.cutoff, find_cutoff(memory, logits, vocabulary, wanted, weigh));
        shaping.mass = sum_over_tokens(logits, 0, vocabulary, weight);
    };
    if (sampling.top_k > 0 && sampling.top_k < vocabulary) {
        cut(sampling.top_k, [](float logit) { return isnan(logit) ? 0.0f : 1.0f; });
    }
    if (sampling.top_p < 1) cut((double)sampling.top_p * shaping.mass, weight);
    return shaping;
}

__device__ void write_part(const DistributionArgs &args, const Shaping &shaping) {
    int64_t first = (int64_t)blockIdx.x * args.vocabulary;
    float temperature = args.sampling[blockIdx.x].temperature;
    RowPart mine(args.vocabulary);
    for_each_token(args.logits + first, mine.begin, mine.end, [&](float logit, int token) {
        args.probabilities[first + token] = shaping.certain_token >= 0
                                                ? token == shaping.certain_token
                                                : shaping.weight(logit, temperature) / shaping.mass;
    });
}

__device__ Shaping &handed_over(Rendezvous *rendezvous) {
    return (Shaping &)rendezvous->parts[blockIdx.x * gridDim.y];
}

// A row in one part is finished here; a split one by write_kernel.
__global__ void shape_kernel(DistributionArgs args, Rendezvous *rendezvous) {
    take_turn();
    const float *logits = args.logits + (int64_t)blockIdx.x * args.vocabulary;
    Sampling sampling = args.sampling[blockIdx.x];
    RowSummary summary;
    if (!summarise_row(summary, logits, args.vocabulary, sampling.temperature, rendezvous)) return;
    Shaping shaping = shape_row(logits, args.vocabulary, sampling, summary);
    if (gridDim.y == 1) {
        write_part(args, shaping);
    } else if (threadIdx.x == 0) {
        handed_over(rendezvous) = shaping;
    }
}

__global__ void write_kernel(DistributionArgs args, Rendezvous *rendezvous) {
    take_turn();
    Shaping shaping = handed_over(rendezvous);
    write_part(args, shaping);
}

} // namespace

void cuda_distribution(CudaDevice *device, const DistributionArgs *args) {
    LaunchShape shape = {dim3(args->rows, parts_per_row(args->rows, args->vocabulary)), THREADS};
    launch(device, "shape_distribution", shape_kernel, shape, *args, device->rendezvous);
    if (shape.grid.y == 1) return;
    launch(device, "write_distribution", write_kernel, shape, *args, device->rendezvous);
}
