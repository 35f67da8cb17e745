// Sparse attention on Hopper. A block takes 64 heads of a row through a split of its list. One
// warpgroup gathers tiles, one turns them into weights, and it and a third each sum half the
// latent.
#include "kernels/cuda/sparse/hopper_combine.cuh"
#include "kernels/cuda/sparse/hopper_gather.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

#include <array>

namespace {

constexpr int BLOCK_HEADS = 64, STAGES = 2, THREADS = 3 * WARPGROUP;

struct SparseShared {
    union {
        char stages[STAGES][ENTRY_CHUNKS * CHUNK_BYTES];
        HeadResult others_results[BLOCK_HEADS + MAX_CLUSTER];
    };
    union {
        char query[ENTRY_CHUNKS * CHUNK_BYTES];
        HeadResult results[BLOCK_HEADS];
    };
    char weights[CHUNK_BYTES];
    float4 scales[TILE];
    float2 factors[BLOCK_HEADS / 2], last_factors[BLOCK_HEADS / 2]; // of an upper and a lower row
    uint64_t filled[STAGES], freed[STAGES], weighed, received;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int SCORER_REGISTERS = 256, SUMMER_REGISTERS = 160, GATHERER_REGISTERS = 88;
constexpr int HELD_STEPS = 14; // of the queries, in registers: products are faster from there
constexpr int HALF_BLOCKS = LATENT / 2 / 8, DEPTH_BYTES = 16 * sizeof(bf16);
constexpr int CLUSTER_MEETINGS = 2; // those of `finish`, which all threads must attend
constexpr int POLL_LIMIT = 1 << 24; // a fault fails the launch instead of hanging the card

template <CacheEncoding FORMAT> struct SparseBlock {
    const SparseCall &call;
    SparseShared &shared;
    int row, first_head, split;
    int count, tiles; // the splits take the list's tiles in turn

    __device__ __forceinline__ int heads() const {
        return min(call.heads - first_head, BLOCK_HEADS);
    }
    __device__ __forceinline__ int64_t head_index() const {
        return (int64_t)row * call.heads + first_head;
    }
    __device__ __forceinline__ SplitCombiner combiner() const {
        return {shared.results,
                shared.others_results,
                shared_address(&shared.received),
                heads(),
                call.splits,
                split,
                call.output + head_index() * LATENT_VECTORS};
    }
    __device__ __forceinline__ int in_list(int tile) const {
        return tile * call.splits + split;
    }
    __device__ __forceinline__ int listed_from(int tile) const {
        return count - in_list(tile) * TILE;
    }

    // Runs `load` while the count is on its way. False for a filler row.
    template <typename Load> __device__ __forceinline__ bool begin(Load load) {
        wait_for_earlier_kernels();
        int live = load_now(call.live), listed = load_now(slot_list(call.lists, row));
        load();
        count = uniform(listed);
        tiles = divide_up(divide_up(count, TILE) - split, call.splits);
        return row < uniform(live);
    }

    static __device__ __forceinline__ void wait(uint64_t &barrier, int phase) {
        barrier_wait_or_trap<POLL_LIMIT>(shared_address(&barrier), phase & 1);
    }
    static __device__ __forceinline__ void arrive(uint64_t &barrier) {
        barrier_arrive_if(true, shared_address(&barrier));
    }
    __device__ __forceinline__ void wait_until_filled(int tile) const {
        wait(shared.filled[tile % STAGES], tile / STAGES);
    }
    __device__ __forceinline__ void wait_until_freed(int tile) const {
        if (tile >= 0) wait(shared.freed[tile % STAGES], tile / STAGES);
    }
    // Where this lane points stmatrix.
    static __device__ __forceinline__ uint32_t matrix_offset(int vector) {
        return in_chunks(threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16,
                         vector + threadIdx.x % WARP / 16);
    }

    // The two warpgroups come from different places in the code, which bar.sync does not allow.
    static __device__ __forceinline__ void sync_summers() {
        asm volatile("barrier.sync 1, %0;" ::"n"(2 * WARPGROUP) : "memory");
    }

    __device__ __forceinline__ void gather() {
        Gatherer<FORMAT> gatherer = {call.cache, slot_list(call.lists, row) + 1,
                                     call.lists.stride - 1, shared.scales};
        bool live = begin([&] {
            gatherer.first_slot = gatherer.look_up(0);
            gatherer.look_up_tile(in_list(0));
            gatherer.look_ahead(in_list(1));
        });
        if (!live) return;
        for (int tile = 0; tile < tiles; tile++) {
            char *stage = shared.stages[tile % STAGES];
            gatherer.advance(listed_from(tile));
            wait_until_freed(tile - STAGES);
            gatherer.start_copies(stage);
            gatherer.prefetch(listed_from(tile + 1));
            gatherer.look_ahead(in_list(tile + 2));
            gatherer.look_up_tile(in_list(tile + 1));
            gatherer.finish_copies(stage);
            __syncwarp(); // the next copies overwrite scales that other lanes have read
            arrive(shared.filled[tile % STAGES]);
        }
        for (int meeting = 0; call.splits > 1 && meeting < CLUSTER_MEETINGS; meeting++) {
            __cluster_barrier_arrive_relaxed();
            __cluster_barrier_wait();
        }
    }

    // Through registers: asynchronous copies are slow when they reorder vectors.
    __device__ __forceinline__ void take_queries() const {
        constexpr int lanes = 16, apart = 2 * WARPGROUP / lanes, parts = LATENT_VECTORS / lanes;
        unsigned lane = threadIdx.x % lanes, own = threadIdx.x / lanes;
        unsigned rope = LATENT_VECTORS + lane % (ROPE / 8);
        const uint4 *queries = call.query + head_index() * (ENTRY / 8);
        uint4 loaded[BLOCK_HEADS / apart][parts + 1];
#pragma unroll
        for (int i = 0; i < BLOCK_HEADS / apart; i++) {
            const uint4 *query = queries + min(own + i * apart, heads() - 1) * (ENTRY / 8);
#pragma unroll
            for (int j = 0; j < parts; j++) {
                loaded[i][j] = (query + vector_staged_at<FORMAT>(lane))[j * lanes];
            }
            loaded[i][parts] = query[rope];
        }
#pragma unroll
        for (int i = 0; i < BLOCK_HEADS / apart; i++) {
            char *to = shared.query + in_chunks(own, lane) + i * apart * CHUNK_ROW_BYTES;
#pragma unroll
            for (int j = 0; j <= parts; j++) {
                if (j < parts || lane < ROPE / 8)
                    *(uint4 *)(to + 2 * j * CHUNK_BYTES) = loaded[i][j];
            }
        }
        fence_shared_writes();
        sync_summers();
    }

    using HeldQueries = uint32_t[HELD_STEPS][4];

    __device__ __forceinline__ void score(float (&scores)[8][4], const HeldQueries &held,
                                          int tile) const {
        Operand queries = Operand::chunks(shared_address(shared.query), {});
        Operand keys = Operand::chunks(shared_address(shared.stages[tile % STAGES]), {});
        wait_until_filled(tile);
        fence_shared_writes(); // the gatherer's: there, the fence would wait for its look-ups
        begin_products();
        multiply(scores, queries, keys);
#pragma unroll
        for (int step = 1; step < ENTRY / 16; step++) {
            int at = step / 4 * CHUNK_BYTES + step % 4 * DEPTH_BYTES;
            if (step <= HELD_STEPS) {
                multiply_add(scores, held[step - 1], keys + at);
            } else {
                multiply_add(scores, queries + at, keys + at);
            }
        }
        commit_products();
        wait_for_products(scores);
    }

    // A tile's weights as the left operand of products, and the factors for all earlier sums.
    struct Weights {
        uint4 steps[TILE / 16];
        float2 factors;
    };

    __device__ __forceinline__ Weights weigh(RowTotal (&totals)[2], const HeldQueries &held,
                                             int tile) const {
        float scores[8][4], largest[2];
        score(scores, held, tile);
        int left = listed_from(tile);
        if (left < TILE) {
            left -= threadIdx.x % QUAD * 2;
#pragma unroll
            for (int i = 0; i < 32; i++) {
                if (i / 4 * 8 + i % 2 >= left) scores[i / 4][i % 4] = -INFINITY;
            }
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float even = scores[0][2 * half], odd = scores[0][2 * half + 1];
#pragma unroll
            for (int i = 1; i < 8; i++) {
                even = fmaxf(even, scores[i][2 * half]), odd = fmaxf(odd, scores[i][2 * half + 1]);
            }
            largest[half] = fmaxf(even, odd) * call.scale_log2;
        }
        Weights weights = {{}, {1, 1}};
        auto keeps_reference = [&](int half) {
            RowTotal trial = totals[half];
            trial.admit(largest[half]);
            return trial.reference == totals[half].reference;
        };
        if (!__all_sync(ALL_LANES, keeps_reference(0) & keeps_reference(1))) {
            weights.factors = {totals[0].admit(group_reduce<QUAD>(largest[0], Max{})),
                               totals[1].admit(group_reduce<QUAD>(largest[1], Max{}))};
        }
        auto pair = [&](int block, int half) {
            RowTotal &total = totals[half];
            float even = fast_exp2(scores[block][2 * half] * call.scale_log2 - total.reference);
            float odd = fast_exp2(scores[block][2 * half + 1] * call.scale_log2 - total.reference);
            total.sum += even + odd;
            return pack_bf16(even, odd);
        };
#pragma unroll
        for (int i = 0; i < 8; i += 2) {
            weights.steps[i / 2] = {pair(i, 0), pair(i, 1), pair(i + 1, 0), pair(i + 1, 1)};
        }
        return weights;
    }

    __device__ __forceinline__ void share(const Weights &weights, int tile) const {
        wait_until_freed(tile - 1); // and with it the weights
        if (threadIdx.x % QUAD == 0) shared.factors[threadIdx.x / QUAD] = weights.factors;
#pragma unroll
        for (int i = 0; i < TILE / 16; i++) {
            store_matrices(shared_address(shared.weights) + matrix_offset(2 * i), weights.steps[i]);
        }
        arrive(shared.weighed);
    }

    // `weights(step)` is in registers or in shared memory.
    template <typename Steps>
    __device__ __forceinline__ void add_tile(float (&sums)[HALF_BLOCKS][4], int half, int tile,
                                             float2 factors, Steps weights) const {
        Operand values = Operand::chunks(shared_address(shared.stages[tile % STAGES]), {}) +
                         half * LATENT_CHUNKS / 2 * CHUNK_BYTES;
        scale_rows(sums, factors.x, factors.y);
        pin(sums);
        begin_products();
#pragma unroll
        for (int step = 0; step < TILE / 16; step++) {
            multiply_add(sums, weights(step), values + step * 2 * BAND_BYTES);
        }
        commit_products();
        wait_for_products(sums);
        arrive(shared.freed[tile % STAGES]);
    }

    __device__ __forceinline__ void publish_factors(RowTotal (&totals)[2]) const {
        float factors[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float sum = totals[half].sum = group_reduce<QUAD>(totals[half].sum, Add{});
            factors[half] = sum == 0 ? 0 : call.value_scale * fast_reciprocal(sum);
        }
        if (threadIdx.x % QUAD == 0) {
            shared.last_factors[threadIdx.x / QUAD] = {factors[0], factors[1]};
        }
    }

    __device__ __forceinline__ void stage_log_weights(const RowTotal (&totals)[2]) const {
        int half = threadIdx.x % QUAD;
        int head = threadIdx.x / WARP * 16 + threadIdx.x % WARP / QUAD + 8 * half;
        float log_weight = half ? totals[1].log_weight() : totals[0].log_weight();
        if (half < 2) shared.results[head].log_weight = log_weight;
    }

    __device__ __forceinline__ void stage_values(const float (&sums)[HALF_BLOCKS][4],
                                                 int half) const {
        float2 factors = shared.last_factors[threadIdx.x % WARPGROUP / QUAD];
        auto upper = [&](int i) {
            return pack_bf16(sums[i][0] * factors.x, sums[i][1] * factors.x);
        };
        auto lower = [&](int i) {
            return pack_bf16(sums[i][2] * factors.y, sums[i][3] * factors.y);
        };
        HeadResult &result = shared.results[threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16];
        uint32_t to = shared_address(result.values + half * HALF_BLOCKS +
                                     vector_staged_at<FORMAT>(threadIdx.x % WARP / 16));
#pragma unroll
        for (int i = 0; i < HALF_BLOCKS; i += 2) {
            store_matrices(to + vector_staged_at<FORMAT>(i) * VECTOR_BYTES,
                           {upper(i), lower(i), upper(i + 1), lower(i + 1)});
        }
    }

    __device__ __forceinline__ void finish(const float (&sums)[HALF_BLOCKS][4], int half,
                                           const RowTotal (&totals)[2]) const {
        if (call.splits > 1) __cluster_barrier_arrive_relaxed(); // the stages are free
        sync_summers();
        if (half == 0) stage_log_weights(totals);
        stage_values(sums, half);
        fence_shared_writes();
        sync_summers();
        if (call.splits == 1) return combiner().store();
        __cluster_barrier_wait();
        combiner().send();
        __syncwarp();
        wait(shared.received, 0);
        __cluster_barrier_arrive_relaxed(); // no block may leave while its results are being read
        combiner().combine();
        __cluster_barrier_wait();
    }

    __device__ __forceinline__ void weigh_and_sum() {
        if (!begin([&] { take_queries(); })) return;
        float sums[HALF_BLOCKS][4] = {};
        RowTotal totals[2] = {{NO_SCORE, 0}, {NO_SCORE, 0}};
        HeldQueries held;
#pragma unroll
        for (int i = 0; i < HELD_STEPS; i++) {
            load_matrices(held[i], shared_address(shared.query) + matrix_offset(2 * (i + 1)));
        }
        for (int tile = 0; tile < tiles; tile++) {
            Weights weights = weigh(totals, held, tile);
            share(weights, tile);
            add_tile(sums, 0, tile, weights.factors, [&](int step) { return weights.steps[step]; });
        }
        publish_factors(totals);
        finish(sums, 0, totals);
    }

    __device__ __forceinline__ void sum() {
        if (!begin([&] { take_queries(); })) return;
        float sums[HALF_BLOCKS][4] = {};
        Operand weights = Operand::chunks(shared_address(shared.weights), {});
        for (int tile = 0; tile < tiles; tile++) {
            wait(shared.weighed, tile);
            fence_shared_writes(); // the scorer's, whose own products need not wait for it
            add_tile(sums, 1, tile, shared.factors[threadIdx.x % WARPGROUP / QUAD],
                     [&](int step) { return weights + step * DEPTH_BYTES; });
        }
        finish(sums, 1, {});
    }
};

#endif

template <CacheEncoding FORMAT>
__global__ void __launch_bounds__(THREADS, 1)
    hopper_sparse_kernel(const __grid_constant__ SparseCall call) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    extern __shared__ __align__(1024) char sparse_memory[];
    auto &shared = *(SparseShared *)sparse_memory;
    let_next_kernel_start();
    int split = blockIdx.x % call.splits, unit = blockIdx.x / call.splits;
    SparseBlock<FORMAT> block = {call, shared, unit / call.head_blocks,
                                 unit % call.head_blocks * BLOCK_HEADS, split};
    if (threadIdx.x == 0) {
        for (auto &barrier : shared.filled) barrier_init(shared_address(&barrier), WARPGROUP);
        for (auto &barrier : shared.freed) barrier_init(shared_address(&barrier), 2 * WARPGROUP);
        barrier_init(shared_address(&shared.weighed), WARPGROUP);
        block.combiner().prepare();
    }
    __syncthreads();
    int warpgroup = uniform(threadIdx.x / WARPGROUP);
    if (warpgroup == 0) {
        raise_registers<SCORER_REGISTERS>();
        block.weigh_and_sum();
    } else if (warpgroup == 1) {
        lower_registers<SUMMER_REGISTERS>();
        block.sum();
    } else {
        lower_registers<GATHERER_REGISTERS>();
        block.gather();
    }
#else
    __trap();
#endif
}

using SparseKernel = void (*)(SparseCall);
const SparseKernel kernels[] = {hopper_sparse_kernel<CACHE_PLAIN>, hopper_sparse_kernel<CACHE_FP8>,
                                hopper_sparse_kernel<CACHE_FP8_TILES>};

// How many clusters of each size run at once. That follows the card's groups of multiprocessors.
std::array<int, MAX_CLUSTER + 1> count_clusters() {
    std::array<int, MAX_CLUSTER + 1> counts = {};
    cudaFuncSetAttribute(kernels[0], cudaFuncAttributeMaxDynamicSharedMemorySize,
                         sizeof(SparseShared));
    cudaFuncSetAttribute(kernels[0], cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    for (unsigned size = 1; size <= MAX_CLUSTER; size++) {
        cudaLaunchAttribute cluster = {};
        cluster.id = cudaLaunchAttributeClusterDimension;
        cluster.val.clusterDim = {size, 1, 1};
        cudaLaunchConfig_t config = {size, THREADS, sizeof(SparseShared), nullptr, &cluster, 1};
        if (cudaOccupancyMaxActiveClusters(&counts[size], kernels[0], &config) != cudaSuccess) {
            cudaGetLastError(); // the card has no cluster so large
            break;
        }
    }
    return counts;
}

// The number that finishes soonest. Costs are in tiles.
int choose_splits(int units, int tiles) {
    constexpr float block_cost = 2, combine_cost = 1;
    static const auto clusters = count_clusters();
    int best = 1;
    float least = INFINITY;
    for (int splits = 1; splits <= MAX_CLUSTER && clusters[splits] > 0; splits++) {
        float cost = divide_up(units, clusters[splits]) *
                     (divide_up(tiles, splits) + block_cost + (splits > 1) * combine_cost);
        if (cost < least) least = cost, best = splits;
    }
    return best;
}

} // namespace

void attend_sparse_on_hopper(CudaDevice *device, SparseCall call, CacheEncoding format, int rows) {
    call.head_blocks = divide_up(call.heads, BLOCK_HEADS);
    int units = rows * call.head_blocks;
    call.splits = choose_splits(units, max_int(call.lists.stride / TILE, 1));
    if (call.splits > 1) {
        cudaFuncSetAttribute(kernels[format], cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    }
    launch(device, "attend_sparse_hopper", kernels[format],
           {units * call.splits, THREADS, sizeof(SparseShared), (unsigned)call.splits}, call);
}
