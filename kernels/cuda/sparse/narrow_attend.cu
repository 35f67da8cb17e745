// Sparse attention for the few heads of a tensor-parallel rank, and for cards before Hopper. A
// block takes eight heads of a row through a split of its list. Each warp gathers and attends to
// batches of 16 entries on its own. They are the left operand of both products, so FP8 codes are
// widened in registers, where they stay shrunken: queries and weights are made large instead.
#include "kernels/cuda/decode/results.cuh"
#include "kernels/cuda/fp8_codes.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

#include <algorithm>

namespace {

constexpr int HEADS = NARROW_HEADS, BATCH = 16, DEPTH = 16, WARPS = 4, THREADS = WARPS * WARP,
              STAGES = 2;
constexpr int BLOCKS_PER_PROCESSOR = 2, MAX_SPLITS = WARP, MAX_SPLIT_WAVES = 2;
constexpr int SCALES = LATENT / FP8_BLOCK, TILE_STEPS = FP8_BLOCK / DEPTH;
static_assert(THREADS * 4 == LATENT, "a thread finishes four values of each head");

// One head's attention to one split.
struct Partial {
    float4 values[THREADS];
    float log_weight; // in base 2
};

struct NarrowCall : SparseCall {
    Partial *partials; // [rows, heads, splits]
};

template <CacheEncoding FORMAT> struct NarrowShared {
    // An odd number of vectors, for the banks.
    static constexpr int PITCH = EntryLayout<FORMAT>::BYTES | VECTOR_BYTES;

    union {
        char stages[STAGES][BATCH * PITCH];
        struct {
            float sums[HEADS][LATENT + 4];
            RowTotal totals[HEADS];
        } result;
    } of_warp[WARPS];
};

__device__ __forceinline__ void add_scaled(float4 &sum, float weight, float4 values) {
    sum = {sum.x + weight * values.x, sum.y + weight * values.y, sum.z + weight * values.z,
           sum.w + weight * values.w};
}

__device__ __forceinline__ void store_output(const SparseCall &call, int64_t head, float4 values) {
    ((uint2 *)call.output)[head * THREADS + threadIdx.x] = {pack_bf16(values.x, values.y),
                                                            pack_bf16(values.z, values.w)};
}

// A lane has an upper and a lower entry of a batch, eight apart, and two adjacent heads.
template <CacheEncoding FORMAT> struct NarrowWarp {
    using Entry = EntryLayout<FORMAT>;
    using Shared = NarrowShared<FORMAT>;
    static constexpr int PITCH = Shared::PITCH;
    static constexpr int CODED_STEPS = (Entry::SCALED ? LATENT : Entry::CODED ? ENTRY : 0) / DEPTH;
    static constexpr float QUERY_FACTOR = 0x1p100f, WEIGHT_FACTOR = Entry::CODED ? 0x1p80f : 1;
    static constexpr float SCORE_FACTOR = Entry::CODED ? SHRINKAGE / QUERY_FACTOR : 1;
    static constexpr float VALUE_FACTOR = Entry::CODED ? SHRINKAGE / WEIGHT_FACTOR : 1;

    const NarrowCall &call;
    const int32_t *list;
    int count;
    int lane = threadIdx.x % WARP;
    uint2 queries[ENTRY / DEPTH];
    float sums[LATENT / DEPTH][4] = {};
    RowTotal totals[2] = {{NO_SCORE, 0}, {NO_SCORE, 0}};

    // It does not wait for the count, so what it finds may be no slot.
    __device__ __forceinline__ int32_t look_up(int first) const {
        return list[min(first + lane % BATCH, call.lists.stride - 2)];
    }

    // Half a warp copies an entry. Those past the list's end become zeros.
    __device__ __forceinline__ void gather(char *stage, int first, int32_t slots) const {
        constexpr int lanes = WARP / 2;
        int offset = lane % lanes * VECTOR_BYTES;
        if (first < count) {
#pragma unroll
            for (int i = 0; i < BATCH; i += 2) {
                int entry = i + lane / lanes, slot = __shfl_sync(ALL_LANES, slots, entry);
                bool listed = first + entry < count;
                const char *from =
                    call.cache + (int64_t)(listed ? slot : 0) * Entry::BYTES + offset;
                uint32_t to = shared_address(stage) + entry * PITCH + offset;
#pragma unroll
                for (int at = 0; at < Entry::BYTES; at += lanes * VECTOR_BYTES) {
                    if (at + offset < Entry::BYTES) copy_async(to + at, from + at, listed);
                }
            }
        }
        commit_copies();
    }

    // A lane's four consecutive codes stand for columns 2c, 2c + 1, 2c + 8 and 2c + 9 of a product.
    __device__ __forceinline__ void load_queries(int64_t head) {
        const uint32_t *pairs = (const uint32_t *)call.query + head * (ENTRY / 2);
#pragma unroll
        for (int step = 0; step < ENTRY / DEPTH; step++, pairs += DEPTH / 2) {
            queries[step] = step < CODED_STEPS
                                ? ((const uint2 *)pairs)[lane % QUAD]
                                : uint2{pairs[lane % QUAD], pairs[QUAD + lane % QUAD]};
        }
    }

    __device__ __forceinline__ void enlarge_queries() {
        uint32_t factors = pack_bf16(QUERY_FACTOR, QUERY_FACTOR);
#pragma unroll
        for (int step = 0; step < CODED_STEPS; step++) {
            uint2 &query = queries[step];
            query = {multiply_pairs(query.x, factors), multiply_pairs(query.y, factors)};
        }
    }

    // Where this lane points ldmatrix, for 32 bytes of all entries.
    __device__ __forceinline__ uint32_t matrices_in(const char *stage) const {
        return shared_address(stage) + lane % BATCH * PITCH + lane / BATCH * VECTOR_BYTES;
    }

    __device__ __forceinline__ float scale_of(const char *stage, int lower, int tile) const {
        const char *entry = stage + (lane / QUAD + 8 * lower) * PITCH;
        return Entry::SCALED ? ((const float *)(entry + LATENT))[tile] : 1;
    }

    // Of `steps` steps from `first` on, which lie at `from`.
    __device__ __forceinline__ void score_part(float (&sum)[4], uint32_t from, int first,
                                               int steps) const {
        bool coded = first < CODED_STEPS;
        uint32_t words[4];
#pragma unroll
        for (int i = 0; i < steps; i++) {
            uint2 query = queries[first + i];
            if (!coded || i % 2 == 0) load_matrices(words, from + i * DEPTH * (coded ? 1 : 2));
            uint32_t upper = words[i % 2 * 2], lower = words[i % 2 * 2 + 1];
            uint32_t keys[] = {shrunken_pair(upper, LOW_CODES), shrunken_pair(lower, LOW_CODES),
                               shrunken_pair(upper, HIGH_CODES), shrunken_pair(lower, HIGH_CODES)};
            mma_bf16(sum, coded ? keys : words, query.x, query.y);
        }
    }

    // In base 2.
    __device__ __forceinline__ void score(float (&scores)[4], const char *stage) const {
        uint32_t from = matrices_in(stage);
        score_part(scores, from + Entry::ROPE_START, LATENT / DEPTH, ROPE / DEPTH);
#pragma unroll
        for (float &score : scores) score *= Entry::SCALED ? 1 : SCORE_FACTOR;
#pragma unroll
        for (int tile = 0; tile < SCALES; tile++) {
            float part[4] = {};
            score_part(part, from + tile * Entry::LATENT_BYTES / SCALES, tile * TILE_STEPS,
                       TILE_STEPS);
#pragma unroll
            for (int i = 0; i < 4; i++)
                scores[i] += part[i] * (scale_of(stage, i / 2, tile) * SCORE_FACTOR);
        }
#pragma unroll
        for (float &score : scores) score *= call.scale_log2;
    }

    // Turns scores into weights. The first `listed` entries count.
    __device__ __forceinline__ void weigh(float (&scores)[4], int listed) {
        float factors[2];
#pragma unroll
        for (int head = 0; head < 2; head++) {
            float &upper = scores[head], &lower = scores[2 + head];
            if (lane / QUAD >= listed) upper = -INFINITY;
            if (lane / QUAD + 8 >= listed) lower = -INFINITY;
            RowTotal &total = totals[head];
            factors[head] = total.admit(column_reduce(fmaxf(upper, lower), Max{}));
            upper = fast_exp2(upper - total.reference);
            lower = fast_exp2(lower - total.reference);
            total.sum += upper + lower;
        }
        if (__all_sync(ALL_LANES, factors[0] == 1 && factors[1] == 1)) return;
#pragma unroll
        for (int i = 0; i < LATENT / DEPTH * 4; i++) sums[i / 4][i % 4] *= factors[i % 2];
    }

    // Transposed, a word of codes holds two columns of two entries.
    __device__ __forceinline__ void add_values(const float (&weights)[4], const char *stage) {
        uint32_t scaled[2], words[4];
#pragma unroll
        for (int step = 0; step < LATENT / DEPTH; step++) {
#pragma unroll
            for (int i = 0; step % (Entry::SCALED ? TILE_STEPS : LATENT) == 0 && i < 2; i++) {
                float factor = scale_of(stage, i, step / TILE_STEPS) * WEIGHT_FACTOR;
                scaled[i] = transpose_matrix(
                    pack_bf16(weights[2 * i] * factor, weights[2 * i + 1] * factor));
            }
            if (!Entry::CODED || step % 2 == 0) {
                load_matrices_transposed(words, matrices_in(stage) +
                                                    step * DEPTH * Entry::LATENT_BYTES / LATENT);
            }
            uint32_t early = words[step % 2 * 2], late = words[step % 2 * 2 + 1];
            uint32_t widened[] = {shrunken_pair(early, EVEN_CODES), shrunken_pair(early, ODD_CODES),
                                  shrunken_pair(late, EVEN_CODES), shrunken_pair(late, ODD_CODES)};
            uint32_t plain[] = {words[0], words[2], words[1], words[3]};
            mma_bf16(sums[step], Entry::CODED ? widened : plain, scaled[0], scaled[1]);
        }
    }

    __device__ __forceinline__ void publish(Shared &shared) {
        auto &result = shared.of_warp[threadIdx.x / WARP].result;
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int head = lane % QUAD * 2 + i;
            totals[i].sum = column_reduce(totals[i].sum, Add{});
            if (lane < QUAD) result.totals[head] = totals[i];
#pragma unroll
            for (int step = 0; step < LATENT / DEPTH; step++) {
                float *to = result.sums[head] + step * DEPTH;
                if (Entry::CODED) {
                    ((float2 *)to)[lane / QUAD] = {sums[step][i], sums[step][2 + i]};
                } else {
                    to[lane / QUAD] = sums[step][i], to[lane / QUAD + 8] = sums[step][2 + i];
                }
            }
        }
    }
};

template <CacheEncoding FORMAT>
__device__ __forceinline__ void combine_warps(const NarrowCall &call,
                                              const NarrowShared<FORMAT> &shared,
                                              int64_t first_head, int heads, int split) {
#pragma unroll
    for (int head = 0; head < HEADS; head++) {
        if (head >= heads) break;
        RowTotal all = {NO_SCORE, 0};
        float weights[WARPS];
#pragma unroll
        for (auto &warp : shared.of_warp)
            all.reference = fmaxf(all.reference, warp.result.totals[head].reference);
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            RowTotal total = shared.of_warp[warp].result.totals[head];
            weights[warp] = fast_exp2(total.reference - all.reference);
            all.sum += weights[warp] * total.sum;
        }
        float scale = call.value_scale * NarrowWarp<FORMAT>::VALUE_FACTOR;
        float factor = all.sum == 0 ? 0 : scale * fast_reciprocal(all.sum);
        float4 values = {};
#pragma unroll
        for (int warp = 0; warp < WARPS; warp++) {
            add_scaled(values, weights[warp] * factor,
                       ((const float4 *)shared.of_warp[warp].result.sums[head])[threadIdx.x]);
        }
        if (call.splits == 1) {
            store_output(call, first_head + head, values);
            continue;
        }
        Partial &partial = call.partials[(first_head + head) * call.splits + split];
        partial.values[threadIdx.x] = values;
        if (threadIdx.x == 0) partial.log_weight = all.log_weight();
    }
}

template <CacheEncoding FORMAT>
__global__ void __launch_bounds__(THREADS, BLOCKS_PER_PROCESSOR)
    narrow_sparse_kernel(const __grid_constant__ NarrowCall call) {
    extern __shared__ __align__(VECTOR_BYTES) char narrow_memory[];
    auto &shared = *(NarrowShared<FORMAT> *)narrow_memory;
    take_turn();
    int split = blockIdx.x % call.splits, unit = blockIdx.x / call.splits;
    int row = unit / call.head_blocks, first_head = unit % call.head_blocks * HEADS;
    int heads = min(call.heads - first_head, HEADS);
    int64_t head_index = (int64_t)row * call.heads + first_head;
    const int32_t *list = slot_list(call.lists, row);
    NarrowWarp<FORMAT> warp = {call, list + 1, list[0]};
    int own = threadIdx.x / WARP, first = (split * WARPS + own) * BATCH;
    int apart = call.splits * WARPS * BATCH;
    static_assert(STAGES * BATCH == WARP, "one look-up serves the first turns");
    int32_t slots = warp.look_up(first + warp.lane / BATCH * apart);
    int live = *call.live;
    if (row >= live) warp.count = 0;
    int32_t second_slots = __shfl_down_sync(ALL_LANES, slots, BATCH);
    // In the order of use, as the first copies of all warps together take microseconds.
    warp.gather(shared.of_warp[own].stages[0], first, slots);
    warp.load_queries(head_index + min(warp.lane / QUAD, heads - 1));
    warp.gather(shared.of_warp[own].stages[1], first + apart, second_slots);
    warp.enlarge_queries();
    for (int turn = 0; first < warp.count; first += apart, turn++) {
        char *stage = shared.of_warp[own].stages[turn % STAGES];
        int32_t later_slots = warp.look_up(first + STAGES * apart);
        wait_for_copies<STAGES - 1>();
        __syncwarp();
        float scores[4] = {};
        warp.score(scores, stage);
        warp.weigh(scores, warp.count - first);
        warp.add_values(scores, stage);
        __syncwarp();
        warp.gather(stage, first + STAGES * apart, later_slots);
    }
    if (row >= live) return;
    warp.publish(shared);
    __syncthreads();
    combine_warps(call, shared, head_index, heads, split);
}

// A block takes a head of a row, and each lane weighs a split.
__global__ void __launch_bounds__(THREADS)
    combine_splits_kernel(const __grid_constant__ NarrowCall call) {
    take_turn();
    if ((int)blockIdx.x / call.heads >= *call.live) return;
    const Partial *partials = call.partials + (int64_t)blockIdx.x * call.splits;
    int lane = threadIdx.x % WARP;
    float log_weight = lane < call.splits ? partials[lane].log_weight : -INFINITY;
    float weight = fast_exp2(log_weight - fmaxf(warp_max(log_weight), NO_SCORE));
    float mass = warp_sum(weight);
    weight = mass == 0 ? 0 : weight / mass;
    float4 values = {};
#pragma unroll 8
    for (int i = 0; i < call.splits; i++)
        add_scaled(values, __shfl_sync(ALL_LANES, weight, i), partials[i].values[threadIdx.x]);
    store_output(call, blockIdx.x, values);
}

int most_split_blocks(const CudaDevice *device) {
    return MAX_SPLIT_WAVES * BLOCKS_PER_PROCESSOR * device->info.processors;
}

// The number that finishes soonest. Costs are in turns, in which each warp takes a batch.
int choose_splits(const CudaDevice *device, int units, int turns, int resident) {
    constexpr float block_cost = 2, combine_cost = 1;
    int best = 1;
    float least = INFINITY;
    int most = std::clamp(most_split_blocks(device) / units, 1, MAX_SPLITS);
    for (int splits = 1; splits <= most; splits++) {
        float cost = divide_up(units * splits, resident) * (divide_up(turns, splits) + block_cost) +
                     (splits > 1) * combine_cost;
        if (cost < least) least = cost, best = splits;
    }
    return best;
}

template <CacheEncoding FORMAT> bool launch_narrow(CudaDevice *device, NarrowCall call, int rows) {
    constexpr size_t bytes = sizeof(NarrowShared<FORMAT>);
    int per_processor = std::min<int>(device->shared_memory_limit / bytes, BLOCKS_PER_PROCESSOR);
    if (per_processor == 0) return false;
    call.head_blocks = divide_up(call.heads, HEADS);
    int units = rows * call.head_blocks;
    call.splits = choose_splits(device, units, max_int(call.lists.stride / (WARPS * BATCH), 1),
                                per_processor * device->info.processors);
    launch(device, "attend_sparse_narrow", narrow_sparse_kernel<FORMAT>,
           {units * call.splits, THREADS, bytes}, call);
    if (call.splits == 1) return true;
    launch(device, "attend_sparse_combine", combine_splits_kernel, {rows * call.heads, THREADS},
           call);
    return true;
}

} // namespace

size_t narrow_scratch_bytes(const CudaDevice *device) {
    return sizeof(Partial) * HEADS * most_split_blocks(device);
}

bool attend_sparse_narrow(CudaDevice *device, const SparseCall &call, CacheEncoding format,
                          int rows) {
    constexpr decltype(&launch_narrow<CACHE_PLAIN>) launchers[] = {
        launch_narrow<CACHE_PLAIN>, launch_narrow<CACHE_FP8>, launch_narrow<CACHE_FP8_TILES>};
    return launchers[format](device, {call, (Partial *)device->scratch[SCRATCH_SPARSE].data}, rows);
}
