#include "kernels/cuda/experts/route.cuh"
#include "kernels/cuda/rendezvous.cuh"

#include <algorithm>

namespace {

constexpr int FEWEST_WARPS = 8, MOST_WARPS = 32;
constexpr uint32_t TAKEN = 0; // below every key

constexpr int NO_EXPERT = MAX_EXPERTS;

// A warp holds a row's experts. Each group of experts has the same power of two of lanes.
__host__ __device__ int lanes_per_group(const Routing &routing) {
    int lanes = WARP;
    while (routing.top_groups < routing.groups && lanes * routing.groups > WARP) lanes /= 2;
    return lanes;
}

struct LaneExperts {
    int lanes, first, end;

    __device__ explicit LaneExperts(const Routing &routing) : lanes(lanes_per_group(routing)) {
        int size = lanes == WARP ? routing.experts : routing.experts / routing.groups;
        int lane = threadIdx.x % WARP, start = lane / lanes * size;
        first = start + lane % lanes;
        end = min(start + size, routing.experts);
    }

    __device__ __forceinline__ int in(int slot) const {
        return first + slot * lanes;
    }
    __device__ __forceinline__ bool has(int slot) const {
        return in(slot) < end;
    }
};

__device__ __forceinline__ uint32_t key_of(float value) {
    return max(order_key(value), TAKEN + 1);
}

template <int SLOTS>
__device__ __forceinline__ void score_experts(float (&scores)[SLOTS], const float *logits,
                                              LaneExperts experts, RouterScore kind) {
    float top = -INFINITY, total = 0;
#pragma unroll
    for (int i = 0; i < SLOTS; i++) {
        scores[i] = experts.has(i) ? logits[experts.in(i)] : -INFINITY;
        top = fmaxf(top, scores[i]);
    }
    bool sigmoid = kind == SCORE_SIGMOID;
    if (!sigmoid) top = warp_max(top);
#pragma unroll
    for (float &score : scores) total += score = expf(sigmoid ? -score : score - top);
    if (!sigmoid) total = warp_sum(total);
#pragma unroll
    for (float &score : scores)
        score = __fdividef(sigmoid ? 1 : score, sigmoid ? 1 + score : total);
}

// Whether this lane's group is among the best.
template <int SLOTS>
__device__ __forceinline__ bool group_is_kept(const float (&merits)[SLOTS], LaneExperts experts,
                                              const Routing &routing) {
    float best = -INFINITY, second = -INFINITY;
    auto add = [&](float merit) {
        second = fmaxf(second, fminf(best, merit));
        best = fmaxf(best, merit);
    };
#pragma unroll
    for (int i = 0; i < SLOTS; i++) add(experts.has(i) ? merits[i] : -INFINITY);
#pragma unroll 1
    for (int distance = 1; distance < experts.lanes; distance *= 2) {
        float other_second = __shfl_xor_sync(ALL_LANES, second, distance);
        add(__shfl_xor_sync(ALL_LANES, best, distance));
        add(other_second);
    }
    bool adds_two = routing.group_score == GROUP_BY_BEST_TWO && routing.experts > routing.groups;
    uint32_t key = key_of(adds_two ? best + second : best);
    int ahead = 0, first_lane = threadIdx.x % WARP & -experts.lanes;
#pragma unroll 4
    for (int lane = 0; lane < routing.groups * experts.lanes; lane += experts.lanes) {
        uint32_t other = __shfl_sync(ALL_LANES, key, lane);
        ahead += other > key || (other == key && lane < first_lane);
    }
    return ahead < routing.top_groups;
}

// Takes the lowest of the experts with the highest key.
template <int SLOTS>
__device__ __forceinline__ Choice take_best(uint32_t (&keys)[SLOTS], const float (&scores)[SLOTS],
                                            LaneExperts experts) {
    uint32_t best = TAKEN;
#pragma unroll
    for (uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(ALL_LANES, best);
    int mine = NO_EXPERT;
    float score = 0;
#pragma unroll
    for (int i = SLOTS - 1; i >= 0; i--) {
        if (keys[i] == best) mine = experts.in(i), score = scores[i];
    }
    int expert = __reduce_min_sync(ALL_LANES, mine);
#pragma unroll
    for (int i = 0; i < SLOTS; i++)
        keys[i] = experts.in(i) == expert && mine == expert ? TAKEN : keys[i];
    uint32_t bits = __reduce_or_sync(ALL_LANES, mine == expert ? __float_as_uint(score) : 0);
    return {expert, 0, __uint_as_float(bits)};
}

template <int SLOTS>
__device__ __forceinline__ void choose_experts(const RouteArgs &args, LaneExperts experts,
                                               int row) {
    const Routing &routing = args.routing;
    float scores[SLOTS], merits[SLOTS];
#pragma unroll
    for (int i = 0; i < SLOTS; i++)
        merits[i] = args.bias && experts.has(i) ? args.bias[experts.in(i)] : 0;
    score_experts(scores, args.logits + (int64_t)row * routing.experts, experts, routing.score);
#pragma unroll
    for (int i = 0; i < SLOTS; i++) merits[i] += scores[i];
    bool kept = experts.lanes == WARP || group_is_kept(merits, experts, routing);
    uint32_t keys[SLOTS];
#pragma unroll
    for (int i = 0; i < SLOTS; i++)
        keys[i] = experts.has(i) ? key_of(kept ? merits[i] : -INFINITY) : TAKEN;
    int lane = threadIdx.x % WARP;
    Choice mine = {};
    float total = 0;
#pragma unroll 1
    for (int rank = 0; rank < routing.top_k; rank++) {
        Choice choice = take_best(keys, scores, experts);
        total += choice.weight;
        if (lane == rank) mine = choice;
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
    for (int i = threadIdx.x; i < args.counter_count; i += blockDim.x) args.counters[i] = 0;
    if (threadIdx.x != 0) return;
    *args.groups_used = grouped;
    if (args.experts_touched) atomicAdd(args.experts_touched, touched);
}

template <int SLOTS>
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    route_kernel(const __grid_constant__ RouteArgs args, int block_rows, Rendezvous *rendezvous) {
    if (args.bias && threadIdx.x < args.routing.experts) prefetch_to_l2(args.bias + threadIdx.x);
    LaneExperts experts(args.routing);
    take_turn();
    int live = args.live_rows ? min(*args.live_rows, args.rows) : args.rows;
    int warp = threadIdx.x / WARP, row = blockIdx.x * block_rows + warp;
    // Fillers choose too, so that nothing waits for `live`.
    if (warp < block_rows && row < args.rows) choose_experts<SLOTS>(args, experts, row);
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
    int lanes = lanes_per_group(routing);
    int slots = divide_up(routing.experts / (lanes == WARP ? 1 : routing.groups), lanes);
    auto kernel = slots <= 2    ? route_kernel<2>
                  : slots <= 8  ? route_kernel<8>
                  : slots <= 12 ? route_kernel<12>
                                : route_kernel<2 * MAX_EXPERTS / WARP>;
    // Choosing is spread over the card; sorting wants a thread for each pair.
    int block_rows =
        std::clamp(divide_up(args.rows, device->info.processors), FEWEST_WARPS, MOST_WARPS);
    int warps = std::clamp(divide_up(args.rows * routing.top_k, WARP), block_rows, MOST_WARPS);
    launch(device, "route", kernel, {divide_up(args.rows, block_rows), warps * WARP}, args,
           block_rows, device->rendezvous);
}
