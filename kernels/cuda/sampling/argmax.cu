// The operations that summarise a row of logits.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/sampling/peak.cuh"

namespace {

constexpr int ARGMAX_THREADS = 512, STATS_THREADS = 1024;

__global__ void argmax_kernel(ArgmaxArgs args, Rendezvous *rendezvous) {
    take_turn();
    int row = blockIdx.x;
    const float *logits = args.logits + (int64_t)row * args.vocabulary;
    RowSummary summary;
    if (!summarise_row(summary, logits, args.vocabulary, args.confidence ? 1 : 0, rendezvous))
        return;
    if (threadIdx.x != 0) return;
    args.token[row] = summary.peak.token_or_zero();
    if (args.confidence) args.confidence[row] = 1 / summary.mass;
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

constexpr int CHECK_THREADS = 256, CHECKS_PER_THREAD = 8;

__global__ void check_finite_kernel(CheckFiniteArgs args, const char **failure) {
    take_turn();
    int64_t count = (int64_t)(args.live ? min(*args.live, args.rows) : args.rows) * args.width;
    int64_t first = (int64_t)blockIdx.x * CHECK_THREADS * CHECKS_PER_THREAD + threadIdx.x;
    bool finite = true;
#pragma unroll
    for (int i = 0; i < CHECKS_PER_THREAD; i++) {
        int64_t index = first + i * CHECK_THREADS;
        finite &= isfinite(index < count ? args.values[index] : 0.0f);
    }
    if (__syncthreads_or(!finite) && threadIdx.x == 0) *failure = args.message;
}

} // namespace

void cuda_check_finite(CudaDevice *device, const CheckFiniteArgs *args) {
    int blocks = ((int64_t)args->rows * args->width - 1) / (CHECK_THREADS * CHECKS_PER_THREAD) + 1;
    launch(device, "check_finite", check_finite_kernel, {blocks, CHECK_THREADS}, *args,
           device->kernel_failure);
}

void cuda_argmax(CudaDevice *device, const ArgmaxArgs *args) {
    launch(device, "argmax", argmax_kernel,
           {dim3(args->rows, parts_per_row(args->rows, args->vocabulary)), ARGMAX_THREADS}, *args,
           device->rendezvous);
}

void cuda_token_stats(CudaDevice *device, const TokenStatsArgs *args) {
    launch(device, "token_stats", token_stats_kernel, {args->rows, STATS_THREADS}, *args);
}
