// The operations that summarise a row of logits.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/rendezvous.cuh"
#include "kernels/cuda/sampling/peak.cuh"

namespace {

constexpr int ARGMAX_THREADS = 512, STATS_THREADS = 1024;
constexpr int FEWEST_TOKENS_PER_PART = 4096;

// A few rows would leave the card idle, so each is split into gridDim.y parts.
__global__ void argmax_kernel(ArgmaxArgs args, Rendezvous *rendezvous) {
    take_turn();
    int row = blockIdx.x, parts = gridDim.y, length = divide_up(args.vocabulary, parts);
    int begin = blockIdx.y * length, end = min(begin + length, args.vocabulary);
    const float *logits = args.logits + (int64_t)row * args.vocabulary;
    Peak peak = find_peak(logits, begin, end);
    float mass = 0;
    if (args.confidence && peak.logit > -INFINITY) {
        mass = sum_over_tokens(logits, begin, end, [&](float x) { return expf(x - peak.logit); });
    }
    if (parts > 1) {
        float4 *results = rendezvous->parts + row * parts;
        if (threadIdx.x == 0) results[blockIdx.y] = {peak.logit, __int_as_float(peak.token), mass};
        if (!last_to_arrive(&rendezvous->arrived[row], parts)) return;
        float4 part = threadIdx.x < parts ? __ldcg(results + threadIdx.x)
                                          : float4{-INFINITY, __int_as_float(INT_MAX)};
        peak = block_peak({part.x, __float_as_int(part.y)});
        if (args.confidence) mass = block_sum(part.z * expf(part.x - peak.logit));
    }
    if (threadIdx.x != 0) return;
    args.token[row] = peak.token_or_zero();
    if (args.confidence) args.confidence[row] = 1 / mass;
}

__global__ void __launch_bounds__(STATS_THREADS) token_stats_kernel(TokenStatsArgs args) {
    take_turn();
    int row = blockIdx.x;
    const float *logits = args.logits + (int64_t)row * args.vocabulary;
    float temperature = args.sampling[row].temperature > 0 ? args.sampling[row].temperature : 1;
    float chosen = logits[min(max(args.token[row], 0), args.vocabulary - 1)];
    float top = find_peak(logits, 0, args.vocabulary).logit;
    float mass = 0, tempered_mass = 0, moment = 0;
    int above = 0;
    for_each_token(logits, 0, args.vocabulary, [&](float logit, int) {
        float tempered = (logit - top) / temperature, weight = expf(tempered);
        mass += expf(logit - top);
        tempered_mass += weight;
        if (weight > 0) moment += weight * tempered;
        above += logit > chosen;
    });
    mass = block_sum(mass);
    tempered_mass = block_sum(tempered_mass);
    moment = block_sum(moment);
    above = block_reduce(above, Add{}, 0);
    if (threadIdx.x != 0) return;
    TokenStats &stats = args.stats[row];
    stats.top_logprob = -logf(mass);
    stats.logprob = chosen - top - logf(mass);
    stats.tempered_logprob = (chosen - top) / temperature - logf(tempered_mass);
    stats.tempered_entropy = logf(tempered_mass) - moment / tempered_mass;
    stats.rank = above;
}

int parts_per_row(const ArgmaxArgs *args) {
    if (args->rows == 0 || args->rows > RENDEZVOUS_COUNTERS) return 1;
    int most = min_int(RENDEZVOUS_PARTS / args->rows, ARGMAX_THREADS);
    return min_int(divide_up(args->vocabulary, FEWEST_TOKENS_PER_PART), most);
}

} // namespace

void cuda_argmax(CudaDevice *device, const ArgmaxArgs *args) {
    launch(device, "argmax", argmax_kernel, {dim3(args->rows, parts_per_row(args)), ARGMAX_THREADS},
           *args, device->rendezvous);
}

void cuda_token_stats(CudaDevice *device, const TokenStatsArgs *args) {
    launch(device, "token_stats", token_stats_kernel, {args->rows, STATS_THREADS}, *args);
}
