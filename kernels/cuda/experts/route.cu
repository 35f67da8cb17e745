#include "kernels/cuda/experts/route.cuh"
#include "kernels/cuda/rendezvous.cuh"

#include <algorithm>
#include <climits>

namespace {

constexpr int FEWEST_WARPS = 4, MOST_WARPS = 32, MOST_ROWS_FOR_ONE_BLOCK = 8;
constexpr uint32_t TAKEN = 0; // below every key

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

// An expert, and the slot and lane that hold it. The lowest expert has the lowest ticket.
constexpr int SLOT_SHIFT = 5, EXPERT_SHIFT = 11;

// Takes the lowest of the experts with the highest key.
template <int SLOTS>
__device__ __forceinline__ uint32_t take_best(uint32_t (&keys)[SLOTS], LaneExperts experts) {
    uint32_t best = TAKEN, slot = SLOTS;
#pragma unroll
    for (uint32_t key : keys) best = max(best, key);
    best = __reduce_max_sync(ALL_LANES, best);
#pragma unroll
    for (int i = 0; i < SLOTS; i++) slot = min(slot, keys[i] == best ? i : SLOTS);
    uint32_t mine = experts.in(slot) << EXPERT_SHIFT | slot << SLOT_SHIFT | threadIdx.x % WARP;
    uint32_t ticket = __reduce_min_sync(ALL_LANES, slot < SLOTS ? mine : UINT_MAX);
    if (ticket != mine) slot = SLOTS;
#pragma unroll
    for (int i = 0; i < SLOTS; i++) keys[i] = i == slot ? TAKEN : keys[i];
    return ticket;
}

// A warp's choice for one row. What depends on weights alone is ready before the logits are.
template <int SLOTS> struct Chooser {
    const Routing &routing;
    const LaneExperts experts;
    const int lane = threadIdx.x % WARP;
    float biases[SLOTS];

    __device__ __forceinline__ explicit Chooser(const RouteArgs &args)
        : routing(args.routing), experts(routing) {
#pragma unroll
        for (int i = 0; i < SLOTS; i++) {
            biases[i] = args.bias && experts.has(i) ? args.bias[experts.in(i)] : 0;
        }
    }

    // Each of the first top_k lanes gets one.
    __device__ __forceinline__ Choice choose(const float *logits) const {
        float scores[SLOTS], merits[SLOTS];
        score_experts(scores, logits, experts, routing.score);
#pragma unroll
        for (int i = 0; i < SLOTS; i++) merits[i] = biases[i] + scores[i];
        bool kept = experts.lanes == WARP || group_is_kept(merits, experts, routing);
        uint32_t keys[SLOTS], mine = 0;
#pragma unroll
        for (int i = 0; i < SLOTS; i++) {
            uint32_t key = key_of(kept ? merits[i] : -INFINITY);
            keys[i] = experts.has(i) ? key : TAKEN;
        }
#pragma unroll 1
        for (int rank = 0; rank < routing.top_k; rank++) {
            uint32_t ticket = take_best(keys, experts);
            if (lane == rank) mine = ticket;
        }
        float weight = 0;
#pragma unroll
        for (int i = 0; i < SLOTS; i++) {
            float score = __shfl_sync(ALL_LANES, scores[i], mine % WARP);
            if (lane < routing.top_k && mine % (1 << EXPERT_SHIFT) >> SLOT_SHIFT == i)
                weight = score;
        }
        if (routing.normalize) weight /= warp_sum(weight) + 1e-20f;
        return {(int)(mine >> EXPERT_SHIFT), 0, weight * routing.scale};
    }
};

// A counting sort by one block. Atomics leave the order open, but no row's result depends on its
// place.
struct SortMemory {
    int of_expert[MAX_EXPERTS]; // its count, then its first place
    int placed, grouped, touched;
    int chosen[MOST_WARPS * WARP]; // the first pairs' experts, if this block has chosen them all
};

__device__ __forceinline__ void make_groups(const RouteArgs &args, SortMemory &memory) {
    for (int expert = threadIdx.x; expert < args.routing.experts; expert += blockDim.x) {
        int count = memory.of_expert[expert];
        if (count == 0) continue;
        int first = memory.of_expert[expert] = atomicAdd(&memory.placed, count);
        int groups = count <= args.group_rows ? 1 : divide_up(count, args.group_rows);
        RowGroup *group = args.groups + atomicAdd(&memory.grouped, groups);
#pragma unroll 1
        for (int done = 0; done < count; done += args.group_rows) {
            *group++ = {expert, first + done, min(count - done, args.group_rows)};
        }
        atomicAdd(&memory.touched, 1);
    }
}

// A thread keeps its first pair in registers; only long passes give it others.
__device__ __forceinline__ void sort_into_groups(const RouteArgs &args, SortMemory &memory,
                                                 int live) {
    unsigned top_k = args.routing.top_k, pairs = min(live, args.rows) * top_k;
    auto count = [&](int expert) { return atomicAdd(&memory.of_expert[expert], 1); };
    auto place = [&](Choice choice, unsigned pair) {
        int place = args.choices[pair].place = memory.of_expert[choice.expert] + choice.place;
        args.source[place] = pair / top_k;
    };
    auto load = [&](int pair) {
        return Choice{args.choices[pair].expert, args.choices[pair].place, 0};
    };
    Choice first = {};
    if (threadIdx.x < pairs) {
        first.expert =
            gridDim.x == 1 ? memory.chosen[threadIdx.x] : args.choices[threadIdx.x].expert;
        first.place = count(first.expert);
    }
    for_each_in_batches(blockDim.x, pairs, load, [&](Choice choice, int pair) {
        args.choices[pair].place = count(choice.expert);
    });
    __syncthreads();
    make_groups(args, memory);
    __syncthreads();
    if (threadIdx.x < pairs) place(first, threadIdx.x);
    for_each_in_batches(blockDim.x, pairs, load, place);
#pragma unroll 1
    for (int i = memory.grouped + threadIdx.x; i < args.group_count; i += blockDim.x)
        args.groups[i] = {};
#pragma unroll 1
    for (int i = threadIdx.x; i < args.counter_count; i += blockDim.x) args.counters[i] = 0;
    if (threadIdx.x != blockDim.x - 1) return;
    *args.groups_used = memory.grouped;
    if (args.experts_touched) atomicAdd(args.experts_touched, memory.touched);
}

template <int SLOTS>
__global__ void __launch_bounds__(MOST_WARPS *WARP)
    route_kernel(const __grid_constant__ RouteArgs args, int block_rows, Rendezvous *rendezvous) {
    __shared__ SortMemory memory;
    let_next_kernel_start();
    Chooser<SLOTS> chooser(args);
    for (int i = threadIdx.x; i < args.routing.experts; i += blockDim.x) memory.of_expert[i] = 0;
    if (threadIdx.x == 0) memory.placed = memory.grouped = memory.touched = 0;
    int warp = threadIdx.x / WARP, row = blockIdx.x * block_rows + warp, top_k = args.routing.top_k;
    wait_for_earlier_kernels();
    int live = args.live_rows ? *args.live_rows : args.rows;
    // Fillers choose too, so that nothing waits for `live`.
    if (warp < block_rows && row < args.rows) {
        Choice choice = chooser.choose(args.logits + (int64_t)row * args.routing.experts);
        if (chooser.lane < top_k) {
            args.choices[row * top_k + chooser.lane] = choice;
            memory.chosen[warp * top_k + chooser.lane] = choice.expert;
        }
    }
    if (last_to_arrive(rendezvous->arrived, gridDim.x)) sort_into_groups(args, memory, live);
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
    // Choosing is spread over the card; sorting wants a thread for each pair and each expert.
    int block_rows =
        std::clamp(divide_up(args.rows, device->info.processors), FEWEST_WARPS, MOST_WARPS);
    if (args.rows <= MOST_ROWS_FOR_ONE_BLOCK) block_rows = MOST_ROWS_FOR_ONE_BLOCK;
    int warps = std::clamp(divide_up(max_int(args.rows * routing.top_k, routing.experts), WARP),
                           block_rows, MOST_WARPS);
    launch(device, "route", kernel, {divide_up(args.rows, block_rows), warps * WARP}, args,
           block_rows, device->rendezvous);
}
