// Sparse attention on Hopper. A block takes 64 heads of a row through a split of its list. One
// warpgroup gathers tiles, one turns them into weights, and it and a third each sum half the
// latent.
#include "kernels/cuda/sparse/hopper_gather.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

#include <algorithm>

namespace {

constexpr int BLOCK_HEADS = 64, STAGES = 2, THREADS = 3 * WARPGROUP;
constexpr int MAX_SPLITS = WARP;
constexpr int SPLIT_WAVES = 4; // lists are split into at most so many blocks per multiprocessor
constexpr int LATENT_VECTORS = LATENT / 8;

struct SparseCall {
    const uint4 *query;
    const char *cache;
    SlotLists lists;
    const int32_t *live;
    int heads, head_blocks, splits;
    float scale_log2, value_scale;
    uint4 *results;     // [rows, heads, splits, latent]: with one split, the output
    float *log_weights; // [rows, heads, splits], in base 2
    int tune;
};

struct SparseShared {
    char stages[STAGES][ENTRY_CHUNKS * CHUNK_BYTES];
    char query[ENTRY_CHUNKS * CHUNK_BYTES]; // in the end, the results
    char weights[CHUNK_BYTES];
    float2 factors[BLOCK_HEADS / 2], last_factors[BLOCK_HEADS / 2]; // of an upper and a lower row
    uint64_t filled[STAGES], freed[STAGES], weighed;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int SCORER_REGISTERS = 200, SUMMER_REGISTERS = 160, GATHERER_REGISTERS = 144;
constexpr int HALF_BLOCKS = LATENT / 2 / 8, DEPTH_BYTES = 16 * sizeof(bf16);
constexpr int SUMMERS_SYNC = 1, WARPS = WARPGROUP / WARP;
constexpr int POLL_LIMIT = 1 << 24; // a fault fails the launch instead of hanging the card

template <CacheEncoding FORMAT> struct SparseBlock {
    const SparseCall &call;
    SparseShared &shared;
    int row, first_head, count, first_tile, tiles;

    static __device__ __forceinline__ void wait(uint64_t &barrier, int phase) {
        barrier_wait_or_trap<POLL_LIMIT>(shared_address(&barrier), phase & 1);
    }
    static __device__ __forceinline__ void arrive(uint64_t &barrier) {
        __syncwarp();
        barrier_arrive_if(threadIdx.x % WARP == 0, shared_address(&barrier));
    }
    __device__ __forceinline__ void wait_until_filled(int tile) const {
        wait(shared.filled[tile % STAGES], tile / STAGES);
    }
    __device__ __forceinline__ void wait_until_freed(int tile) const {
        if (tile >= 0) wait(shared.freed[tile % STAGES], tile / STAGES);
    }
    __device__ __forceinline__ int64_t head_index(int head) const {
        return (int64_t)row * call.heads + first_head + head;
    }
    // Where this lane points stmatrix.
    static __device__ __forceinline__ uint32_t matrix_offset(int vector) {
        return in_chunks(threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % 16,
                         vector + threadIdx.x % WARP / 16);
    }

    __device__ __forceinline__ void gather() const {
        if (tiles == 0) return;
        Gatherer<FORMAT> gatherer = {call.cache, slot_list(call.lists, row) + 1, count};
        gatherer.look_up(gatherer.slots, first_tile);
        gatherer.look_up(gatherer.next_slots, first_tile + 1);
        if (FORMAT != CACHE_PLAIN) {
#pragma unroll
            for (int i = 0; i < gatherer.OWN; i++) gatherer.load(i);
            if (tiles > 1) gatherer.advance(first_tile + 1);
        }
        for (int tile = 0; tile < tiles; tile++) {
            char *stage = shared.stages[tile % STAGES];
            wait_until_freed(tile - STAGES);
            if (FORMAT == CACHE_PLAIN) {
                gatherer.copy_into(stage);
                if (tile + 1 < tiles) gatherer.advance(first_tile + tile + 1);
                wait_for_copies<0>();
            } else {
#pragma unroll
                for (int i = 0; i < gatherer.OWN; i++) {
                    gatherer.expand_into(stage, i);
                    if (tile + 1 < tiles) gatherer.load(i);
                }
            }
            arrive(shared.filled[tile % STAGES]);
            if (FORMAT != CACHE_PLAIN && tile + 2 < tiles) gatherer.advance(first_tile + tile + 2);
        }
    }

    __device__ __forceinline__ void take_queries() const {
        constexpr int vectors = ENTRY / 8;
        for (int i = threadIdx.x; i < BLOCK_HEADS * vectors; i += 2 * WARPGROUP) {
            int head = i / vectors;
            bool exists = first_head + head < call.heads;
            copy_async(shared_address(shared.query) +
                           in_chunks(head, staged_vector<FORMAT>(i % vectors)),
                       call.query + head_index(0) * vectors + (exists ? i : 0), exists);
        }
        commit_copies();
        wait_for_copies<0>();
        fence_shared_writes();
        sync_group<SUMMERS_SYNC, 2 * WARPGROUP>();
    }

    __device__ __forceinline__ void score(float (&scores)[8][4], int tile) const {
        Operand queries = Operand::chunks(shared_address(shared.query), {});
        Operand keys = Operand::chunks(shared_address(shared.stages[tile % STAGES]), {});
        wait_until_filled(tile);
        fence_shared_writes(); // the gatherer's: there, the fence would wait for its loads
        begin_products();
        multiply(scores, queries, keys);
#pragma unroll
        for (int step = 1; step < ENTRY / 16; step++) {
            int at = step / 4 * CHUNK_BYTES + step % 4 * DEPTH_BYTES;
            multiply_add(scores, queries + at, keys + at);
        }
        commit_products();
        wait_for_products(scores);
    }

    __device__ __forceinline__ void weigh(RowTotal (&totals)[2], int tile) const {
        float scores[8][4], factors[2];
        score(scores, tile);
        int left = count - (first_tile + tile) * TILE;
        if (left < TILE) {
            left -= threadIdx.x % QUAD * 2;
#pragma unroll
            for (int i = 0; i < 32; i++) {
                if (i / 4 * 8 + i % 2 >= left) scores[i / 4][i % 4] = -INFINITY;
            }
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float largest = -INFINITY;
#pragma unroll
            for (auto &block : scores) {
                largest = fmaxf(largest, fmaxf(block[2 * half], block[2 * half + 1]));
            }
            factors[half] =
                totals[half].admit(group_reduce<QUAD>(largest, Max{}) * call.scale_log2);
        }
        auto weights = [&](int block, int half) {
            RowTotal &total = totals[half];
            float even = fast_exp2(scores[block][2 * half] * call.scale_log2 - total.reference);
            float odd = fast_exp2(scores[block][2 * half + 1] * call.scale_log2 - total.reference);
            total.sum += even + odd;
            return pack_bf16(even, odd);
        };
        wait_until_freed(tile - 1); // and with it the weights
        if (threadIdx.x % QUAD == 0) shared.factors[threadIdx.x / QUAD] = {factors[0], factors[1]};
#pragma unroll
        for (int i = 0; i < 8; i += 2) {
            store_matrices(shared_address(shared.weights) + matrix_offset(i),
                           {weights(i, 0), weights(i, 1), weights(i + 1, 0), weights(i + 1, 1)});
        }
        fence_shared_writes();
        arrive(shared.weighed);
    }

    __device__ __forceinline__ void add_tile(float (&sums)[HALF_BLOCKS][4], int half,
                                             int tile) const {
        Operand weights = Operand::chunks(shared_address(shared.weights), {});
        Operand values = Operand::chunks(shared_address(shared.stages[tile % STAGES]), {}) +
                         half * LATENT_CHUNKS / 2 * CHUNK_BYTES;
        wait(shared.weighed, tile);
        float2 factors = shared.factors[threadIdx.x % WARPGROUP / QUAD];
        scale_rows(sums, factors.x, factors.y);
        pin(sums);
        begin_products();
#pragma unroll
        for (int step = 0; step < TILE / 16; step++) {
            multiply_add(sums, weights + step * DEPTH_BYTES, values + step * 2 * BAND_BYTES);
        }
        commit_products();
        wait_for_products(sums);
        arrive(shared.freed[tile % STAGES]);
    }

    __device__ __forceinline__ void publish(RowTotal (&totals)[2]) const {
        float factors[2];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            RowTotal &total = totals[half];
            total.sum = group_reduce<QUAD>(total.sum, Add{});
            factors[half] = total.sum == 0 ? 0 : call.value_scale * fast_reciprocal(total.sum);
            int head = threadIdx.x / WARP * 16 + threadIdx.x % WARP / QUAD + 8 * half;
            if (call.splits > 1 && threadIdx.x % QUAD == 0 && first_head + head < call.heads) {
                call.log_weights[head_index(head) * call.splits + blockIdx.y] = total.log_weight();
            }
        }
        if (threadIdx.x % QUAD == 0) {
            shared.last_factors[threadIdx.x / QUAD] = {factors[0], factors[1]};
        }
    }

    // Through shared memory, so that a warp writes whole lines.
    __device__ __forceinline__ void store(const float (&sums)[HALF_BLOCKS][4], int half) const {
        sync_group<SUMMERS_SYNC, 2 * WARPGROUP>();
        int first = threadIdx.x % WARPGROUP / WARP * 16;
        int heads = min(call.heads - first_head - first, 16);
        if (heads <= 0) return;
        float2 factors = shared.last_factors[threadIdx.x % WARPGROUP / QUAD];
        auto upper = [&](int i) {
            return pack_bf16(sums[i][0] * factors.x, sums[i][1] * factors.x);
        };
        auto lower = [&](int i) {
            return pack_bf16(sums[i][2] * factors.y, sums[i][3] * factors.y);
        };
#pragma unroll
        for (int i = 0; i < HALF_BLOCKS; i += 2) {
            store_matrices(shared_address(shared.query) + half * LATENT_CHUNKS / 2 * CHUNK_BYTES +
                               matrix_offset(i),
                           {upper(i), lower(i), upper(i + 1), lower(i + 1)});
        }
        __syncwarp();
        int vector = half * HALF_BLOCKS + threadIdx.x % WARP;
#pragma unroll 8
        for (int head = first; head < first + heads; head++) {
            call.results[(head_index(head) * call.splits + blockIdx.y) * LATENT_VECTORS + vector] =
                *(const uint4 *)(shared.query + in_chunks(head, staged_vector<FORMAT>(vector)));
        }
    }

    template <int HALF> __device__ __forceinline__ void sum() const {
        take_queries();
        float sums[HALF_BLOCKS][4] = {};
        RowTotal totals[2] = {{NO_SCORE, 0}, {NO_SCORE, 0}};
        for (int tile = 0; tile < tiles; tile++) {
            if (HALF == 0) weigh(totals, tile);
            add_tile(sums, HALF, tile);
        }
        if (HALF == 0) publish(totals);
        store(sums, HALF);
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
    if (threadIdx.x == 0) {
        for (auto &barrier : shared.filled) barrier_init(shared_address(&barrier), WARPS);
        for (auto &barrier : shared.freed) barrier_init(shared_address(&barrier), 2 * WARPS);
        barrier_init(shared_address(&shared.weighed), WARPS);
    }
    __syncthreads();
    wait_for_earlier_kernels();
    int row = blockIdx.x / call.head_blocks, live = *call.live;
    int count = __shfl_sync(ALL_LANES, *slot_list(call.lists, row), 0);
    if (row >= live) return;
    int tiles = divide_up(count, TILE), each = divide_up(tiles, call.splits);
    int first_tile = min(blockIdx.y * each, tiles);
    SparseBlock<FORMAT> block = {call,
                                 shared,
                                 row,
                                 (int)blockIdx.x % call.head_blocks * BLOCK_HEADS,
                                 count,
                                 first_tile,
                                 min(each, tiles - first_tile)};
    int warpgroup = __shfl_sync(ALL_LANES, threadIdx.x / WARPGROUP, 0);
    if (warpgroup == 0) {
        raise_registers<SCORER_REGISTERS>();
        block.template sum<0>();
    } else if (warpgroup == 1) {
        lower_registers<SUMMER_REGISTERS>();
        block.template sum<1>();
    } else {
        lower_registers<GATHERER_REGISTERS>();
        block.gather();
    }
#else
    __trap();
#endif
}

constexpr int COMBINE_HEADS = 2;

// A thread takes a vector of a head through all its splits, in order.
__global__ void combine_sparse_kernel(const __grid_constant__ SparseCall call, uint4 *output) {
    constexpr int batch = 16;
    take_turn();
    int head = blockIdx.y * COMBINE_HEADS + threadIdx.y, lane = threadIdx.x % WARP;
    if ((int)blockIdx.x >= *call.live || head >= call.heads) return;
    int64_t index = (int64_t)blockIdx.x * call.heads + head;
    const uint4 *from = call.results + index * call.splits * LATENT_VECTORS + threadIdx.x;
    float own = lane < call.splits ? call.log_weights[index * call.splits + lane] : -INFINITY;
    float sums[8] = {};
    for (int first = 0; first < call.splits; first += batch) {
        uint4 values[batch];
#pragma unroll
        for (int i = 0; i < batch; i++) {
            values[i] = first + i < call.splits ? from[(first + i) * LATENT_VECTORS] : uint4{};
        }
        if (first == 0) {
            own = fast_exp2(own - fmaxf(warp_max(own), NO_SCORE));
            own /= fmaxf(warp_sum(own), 1);
        }
#pragma unroll
        for (int i = 0; i < batch; i++) {
            if (first + i >= call.splits) break;
            float weight = __shfl_sync(ALL_LANES, own, first + i);
            uint32_t words[] = {values[i].x, values[i].y, values[i].z, values[i].w};
#pragma unroll
            for (int j = 0; j < 4; j++) {
                sums[2 * j] += weight * unpack_bf16(words[j]).x;
                sums[2 * j + 1] += weight * unpack_bf16(words[j]).y;
            }
        }
    }
    output[index * LATENT_VECTORS + threadIdx.x] = {
        pack_bf16(sums[0], sums[1]), pack_bf16(sums[2], sums[3]), pack_bf16(sums[4], sums[5]),
        pack_bf16(sums[6], sums[7])};
}

// The number that finishes soonest. Costs are in tiles.
int choose_splits(int processors, int blocks, int tiles) {
    constexpr float block_cost = 2, combine_cost = 1.5, partial_cost = 2.5; // the last for a wave
    auto cost = [&](int splits) {
        float waves = (float)blocks * splits / processors;
        return ceilf(waves) * (divide_up(tiles, splits) + block_cost) +
               (splits > 1) * (combine_cost + partial_cost * waves);
    };
    int best = 1, most = std::min(MAX_SPLITS, SPLIT_WAVES * processors / blocks);
    for (int splits = 2; splits <= most; splits++) {
        if (cost(splits) < cost(best)) best = splits;
    }
    return best;
}

size_t carve_partials(SparseCall *call, char *scratch, size_t heads) {
    Carver carver = {scratch};
    call->results = carver.take<uint4>(heads * LATENT_VECTORS);
    call->log_weights = carver.take<float>(heads);
    return carver.used;
}

} // namespace

size_t sparse_partial_bytes(const CudaDevice *device) {
    SparseCall call;
    return carve_partials(&call, nullptr, SPLIT_WAVES * device->info.processors * BLOCK_HEADS);
}

bool attend_sparse_on_hopper(CudaDevice *device, const AttendSparseArgs &args) {
    constexpr float log2_e = 1.44269504089f;
    CacheEncoding format = args.cache.format.encoding;
    auto kernel = format == CACHE_PLAIN ? hopper_sparse_kernel<CACHE_PLAIN>
                  : format == CACHE_FP8 ? hopper_sparse_kernel<CACHE_FP8>
                                        : hopper_sparse_kernel<CACHE_FP8_TILES>;
    const Scratch &scratch = device->scratch[SCRATCH_SPARSE];
    if (args.shape.latent != LATENT || args.shape.rope != ROPE || args.rows.count == 0 ||
        !runs_on_hopper(device, args.kernel)) {
        return false;
    }
    SparseCall call = {};
    call.query = (const uint4 *)args.query;
    call.cache = (const char *)args.cache.entries;
    call.lists = args.lists;
    call.live = args.rows.live;
    call.heads = args.shape.heads;
    call.head_blocks = divide_up(call.heads, BLOCK_HEADS);
    call.value_scale = format == CACHE_FP8 ? args.cache.format.scale : 1;
    call.scale_log2 = args.scale * call.value_scale * log2_e;
    call.results = (uint4 *)args.output;
    int blocks = args.rows.count * call.head_blocks;
    call.splits =
        choose_splits(device->info.processors, blocks, (args.lists.stride + TILE / 2) / TILE);
    if (getenv("SP_TUNE")) call.tune = atoi(getenv("SP_TUNE"));
    if (call.tune & 2) call.splits = (call.splits + 1) / 2;
    if (call.tune & 1 && blocks * call.splits <= 66 && call.splits <= 16) call.splits *= 2;
    size_t partials = (size_t)args.rows.count * call.heads * call.splits;
    if (call.splits > 1 && carve_partials(&call, scratch.data, partials) > scratch.bytes) {
        device_fail(device, "attend_sparse: too little scratch memory was reserved");
        return true;
    }
    launch(device, "attend_sparse_hopper", kernel,
           {dim3(blocks, call.splits), THREADS, sizeof(SparseShared)}, call);
    if (call.splits == 1) return true;
    launch(device, "combine_splits", combine_sparse_kernel,
           {dim3(args.rows.count, divide_up(call.heads, COMBINE_HEADS)),
            dim3(LATENT_VECTORS, COMBINE_HEADS)},
           call, (uint4 *)args.output);
    return true;
}
