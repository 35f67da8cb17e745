#include "kernels/cuda/experts/route.cuh"
#include "kernels/cuda/rendezvous.cuh"

#include <algorithm>

namespace {

constexpr int FEWEST_WARPS = 8, MOST_WARPS = 32;
constexpr uint32_t TAKEN = 0; // below every key

// A warp holds a row's experts: slot i of a lane is expert 32 i + lane.
__device__ __forceinline__ int expert_in(int slot) {
    return slot * WARP + threadIdx.x % WARP;
}

__device__ __forceinline__ uint32_t key_of(float value) {
    return max(order_key(value), TAKEN + 1);
}

template <int SLOTS>
__device__ __forceinline__ void score_experts(float (&scores)[SLOTS], const float *logits,
                                              const Routing &routing) {
    float top = -INFINITY, total = 0;
    for (int i = 0; i < SLOTS; i++) {
        scores[i] = expert_in(i) < routing.experts ? logits[expert_in(i)] : -INFINITY;
        top = fmaxf(top, scores[i]);
    }
    if (routing.score == SCORE_SIGMOID) {
        for (float &score : scores) score = 1 / (1 + expf(-score));
        return;
    }
    top = warp_max(top);
    for (float &score : scores) total += score = expf(score - top);
    total = warp_sum(total);
    for (float &score : scores) score /= total;
}

// Takes the lowest of the experts with the highest key, and returns it.
template <int SLOTS> __device__ __forceinline__ int take_best(uint32_t (&keys)[SLOTS]) {
    uint32_t best = TAKEN;
    for (uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(ALL_LANES, best);
    int expert = MAX_EXPERTS;
    for (int i = SLOTS - 1; i >= 0; i--) expert = keys[i] == best ? expert_in(i) : expert;
    expert = __reduce_min_sync(ALL_LANES, expert);
    for (int i = 0; i < SLOTS; i++) keys[i] = expert_in(i) == expert ? TAKEN : keys[i];
    return expert;
}

template <int SLOTS>
__device__ __forceinline__ float value_of(const float (&values)[SLOTS], int expert) {
    float mine = 0;
    for (int i = 0; i < SLOTS; i++) mine = expert_in(i) == expert ? values[i] : mine;
    return __shfl_sync(ALL_LANES, mine, expert % WARP);
}

// Rules out the experts outside the best groups.
template <int SLOTS>
__device__ __forceinline__ void keep_best_groups(float (&merits)[SLOTS], const Routing &routing) {
    int size = routing.experts / routing.groups, lane = threadIdx.x % WARP;
    int counted = min(routing.group_score == GROUP_BY_BEST_TWO ? 2 : 1, size);
    uint32_t group_key[1] = {TAKEN}; // lane g holds group g
    for (int group = 0; group < routing.groups; group++) {
        uint32_t keys[SLOTS];
        for (int i = 0; i < SLOTS; i++) {
            bool member = (unsigned)(expert_in(i) - group * size) < (unsigned)size;
            keys[i] = member ? key_of(merits[i]) : TAKEN;
        }
        float score = 0;
        for (int i = 0; i < counted; i++) score += value_of(merits, take_best(keys));
        if (lane == group) group_key[0] = key_of(score);
    }
    uint32_t kept = 0;
    for (int i = 0; i < routing.top_groups; i++) kept |= 1u << take_best(group_key);
    for (int i = 0; i < SLOTS; i++) {
        if (!(kept >> expert_in(i) / size % WARP & 1)) merits[i] = -INFINITY;
    }
}

template <int SLOTS>
__device__ __forceinline__ void choose_experts(const RouteArgs &args, int row) {
    const Routing &routing = args.routing;
    float scores[SLOTS], merits[SLOTS];
    for (int i = 0; i < SLOTS; i++) {
        merits[i] = args.bias && expert_in(i) < routing.experts ? args.bias[expert_in(i)] : 0;
    }
    score_experts(scores, args.logits + (int64_t)row * routing.experts, routing);
    for (int i = 0; i < SLOTS; i++) merits[i] += scores[i];
    if (routing.top_groups < routing.groups) keep_best_groups(merits, routing);
    uint32_t keys[SLOTS];
    for (int i = 0; i < SLOTS; i++) {
        keys[i] = expert_in(i) < routing.experts ? key_of(merits[i]) : TAKEN;
    }
    int lane = threadIdx.x % WARP;
    Choice mine = {};
    float total = 0;
    for (int rank = 0; rank < routing.top_k; rank++) {
        int expert = take_best(keys);
        float score = value_of(scores, expert);
        total += score;
        if (lane == rank) mine = {expert, 0, score};
    }
    if (routing.normalize) mine.weight /= total + 1e-20f;
    mine.weight *= routing.scale;
    if (lane < routing.top_k) args.choices[row * routing.top_k + lane] = mine;
}

// A counting sort by one block. Atomics leave the order open, but no row's result depends on its
// place.
__device__ void sort_into_groups(const RouteArgs &args, int live) {
    __shared__ int of_expert[MAX_EXPERTS]; // its count, then its next place
    __shared__ int placed, grouped, touched;
    int experts = args.routing.experts, top_k = args.routing.top_k, pairs = live * top_k;
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) of_expert[expert] = 0;
    if (threadIdx.x == 0) placed = grouped = touched = 0;
    __syncthreads();
    auto expert_of = [&](int pair) { return args.choices[pair].expert; };
    for_each_in_batches(0, pairs, expert_of,
                        [&](int expert, int) { atomicAdd(&of_expert[expert], 1); });
    __syncthreads();
    for (int expert = threadIdx.x; expert < experts; expert += blockDim.x) {
        int count = of_expert[expert];
        if (count == 0) continue;
        int first = of_expert[expert] = atomicAdd(&placed, count);
        RowGroup *group = args.groups + atomicAdd(&grouped, divide_up(count, args.group_rows));
        for (int done = 0; done < count; done += args.group_rows) {
            *group++ = {expert, first + done, min(count - done, args.group_rows)};
        }
        atomicAdd(&touched, 1);
    }
    __syncthreads();
    for_each_in_batches(0, pairs, expert_of, [&](int expert, int pair) {
        int place = args.choices[pair].place = atomicAdd(&of_expert[expert], 1);
        args.source[place] = pair / top_k;
    });
    for (int i = grouped + threadIdx.x; i < args.group_count; i += blockDim.x) args.groups[i] = {};
    if (threadIdx.x == 0 && args.experts_touched) atomicAdd(args.experts_touched, touched);
}

template <int SLOTS>
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    route_kernel(const __grid_constant__ RouteArgs args, int block_rows, Rendezvous *rendezvous) {
    if (args.bias && threadIdx.x < args.routing.experts) prefetch_to_l2(args.bias + threadIdx.x);
    take_turn();
    int live = args.live_rows ? min(*args.live_rows, args.rows) : args.rows;
    int warp = threadIdx.x / WARP, row = blockIdx.x * block_rows + warp;
    // Fillers choose too, so that nothing waits for `live`.
    if (warp < block_rows && row < args.rows) choose_experts<SLOTS>(args, row);
    if (last_to_arrive(rendezvous->arrived, gridDim.x)) sort_into_groups(args, live);
}

} // namespace

void route(CudaDevice *device, const RouteArgs &args) {
    const Routing &routing = args.routing;
    if (routing.experts > MAX_EXPERTS || routing.top_k > MAX_TOP_K ||
        routing.groups > MAX_EXPERT_GROUPS) {
        return device_fail(device,
                           "a GPU routes among at most %d experts in %d groups, %d a token; this "
                           "model has %d in %d, %d a token",
                           MAX_EXPERTS, MAX_EXPERT_GROUPS, MAX_TOP_K, routing.experts,
                           routing.groups, routing.top_k);
    }
    int slots = divide_up(routing.experts, WARP);
    auto kernel = slots <= 2    ? route_kernel<2>
                  : slots <= 8  ? route_kernel<8>
                  : slots <= 12 ? route_kernel<12>
                                : route_kernel<MAX_EXPERTS / WARP>;
    // Choosing is spread over the card; sorting wants a thread for each pair.
    int block_rows =
        std::clamp(divide_up(args.rows, device->info.processors), FEWEST_WARPS, MOST_WARPS);
    int warps = std::clamp(divide_up(args.rows * routing.top_k, WARP), block_rows, MOST_WARPS);
    launch(device, "route", kernel, {divide_up(args.rows, block_rows), warps * WARP}, args,
           block_rows, device->rendezvous);
}
