// The indexer's scores on Hopper. Keys go from memory straight into the registers of a product,
// whose columns are the heads of a group's rows. A block is one warpgroup.
#include "kernels/cuda/decode/hopper_instructions.cuh"
#include "kernels/cuda/decode/results.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

#include <algorithm>

namespace {

constexpr int KEY_WIDTH = 128, COLUMNS = 128;
constexpr int MAX_PIECE = 64 * TILE; // the entries that a block scores

template <int CHUNKS> struct ScoreShared {
    char queries[CHUNKS][COLUMNS * CHUNK_ROW_BYTES];
    int32_t slots[MAX_PIECE];
};

// A key is one chunk wide in E4M3, and two in bf16.
constexpr int blocks_per_processor(int chunks) {
    return chunks == 1 ? 3 : 2;
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr int STEP_BYTES = 32; // of a key, in one product
constexpr int PREFETCH_TILES = 4;

#define SUMS_1(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define SUMS_4(i) SUMS_1(i), SUMS_1(i + 1), SUMS_1(i + 2), SUMS_1(i + 3)
#define SCORE_STEP(shape_and_types, flags)                                                         \
    asm volatile("{ .reg .pred add; setp.ne.b32 add, %69, 0;"                                      \
                 "wgmma.mma_async.sync.aligned." shape_and_types " {"                              \
                 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "          \
                 "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "          \
                 "%30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "          \
                 "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, "          \
                 "%58, %59, %60, %61, %62, %63}, {%64, %65, %66, %67}, %68, add, " flags "; }"     \
                 : SUMS_4(0), SUMS_4(4), SUMS_4(8), SUMS_4(12)                                     \
                 : "r"(keys.x), "r"(keys.y), "r"(keys.z), "r"(keys.w), "l"(queries.descriptor()),  \
                   "r"((int)add))

template <bool FP8>
__device__ __forceinline__ void score_step(float (&sums)[COLUMNS / 8][4], uint4 keys,
                                           Operand queries, bool add) {
    if constexpr (FP8) {
        SCORE_STEP("m64n128k32.f32.e4m3.e4m3", "1, 1");
    } else {
        SCORE_STEP("m64n128k16.f32.bf16.bf16", "1, 1, 0");
    }
}

// A lane loads whole vectors of a key, which gives it other words than a product expects of it:
// within each four vectors, words and vectors trade places. The queries are stored to match.
template <int CHUNKS>
__device__ __forceinline__ void stage_queries(ScoreShared<CHUNKS> &shared, const uint4 *queries,
                                              int columns) {
    constexpr int vectors = CHUNKS * CHUNK_ROW_BYTES / VECTOR_BYTES;
    uint4 loaded[vectors];
#pragma unroll
    for (int i = 0; i < vectors; i++) {
        int index = i * WARPGROUP + threadIdx.x;
        loaded[i] = index / vectors < columns ? queries[index] : uint4{};
    }
#pragma unroll
    for (int i = 0; i < vectors; i++) {
        int column = (i * WARPGROUP + threadIdx.x) / vectors, vector = threadIdx.x % vectors;
        char *to = shared.queries[vector / 8] + vector % 4 * sizeof(uint32_t);
        uint32_t words[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
#pragma unroll
        for (int word = 0; word < 4; word++) {
            *(uint32_t *)(to + ChunkLayout{}.offset(column, (vector & 4) + word)) = words[word];
        }
    }
}

// A lane's part of two entries of a tile, eight apart. It finishes the scores of one of them.
template <int CHUNKS> struct KeyFragment {
    uint4 steps[4 * CHUNKS];
    float scale;

    __device__ __forceinline__ void load(IndexerKeys keys, const int32_t *slots) {
        auto key = [&](int64_t slot) {
            return (const uint4 *)keys.values + slot * 8 * CHUNKS + threadIdx.x % QUAD;
        };
        const uint4 *upper = key(slots[0]), *lower = key(slots[8]);
#pragma unroll
        for (int i = 0; i < 2 * CHUNKS; i++) {
            uint4 a = upper[i * QUAD], b = lower[i * QUAD];
            steps[2 * i] = make_uint4(a.x, b.x, a.y, b.y);
            steps[2 * i + 1] = make_uint4(a.z, b.z, a.w, b.w);
        }
        scale = CHUNKS == 1 ? keys.scales[slots[threadIdx.x % 2 * 8]] : 1;
    }
};

// Lanes `distance` apart each keep one of two sums.
__device__ __forceinline__ float trade(float first, float second, int distance) {
    bool odd = threadIdx.x & distance;
    return (odd ? second : first) + __shfl_xor_sync(ALL_LANES, odd ? first : second, distance);
}

#endif

template <int CHUNKS, int ROWS>
__global__ void __launch_bounds__(WARPGROUP, blocks_per_processor(CHUNKS))
    hopper_score_kernel(const __grid_constant__ ScoreWindow window) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int heads = COLUMNS / ROWS, key_bytes = CHUNKS * CHUNK_ROW_BYTES;
    extern __shared__ __align__(1024) char score_memory[];
    auto &shared = *(ScoreShared<CHUNKS> *)score_memory;
    const SelectEntriesArgs &args = window.args;
    take_turn();
    ScoredRows group = window.find(blockIdx.x);
    if (group.rows <= 0) return;
    int visible = args.rows.visible[group.first_row + group.rows - 1];
    int piece = round_up(divide_up(visible, gridDim.y), TILE), first = blockIdx.y * piece;
    int length = round_up(min(piece, visible - first), TILE);
    if (visible + args.tail.length <= args.shape.top_k || first >= visible) return;

    int64_t first_column = (int64_t)group.first_row * heads;
    float2 weights[COLUMNS / 8];
#pragma unroll
    for (int i = 0; i < COLUMNS / 8; i++) {
        const float2 *from = (const float2 *)(args.weights + first_column);
        weights[i] = i * 8 < group.rows * heads ? from[i * QUAD + threadIdx.x % QUAD] : float2{};
    }
    for_each_in_batches(
        0, length,
        [&](int i) {
            return cache_slot(&args.pages, group.request_slot, min(first + i, visible - 1));
        },
        [&](int32_t slot, int i) { shared.slots[i] = slot; });
    stage_queries(shared, (const uint4 *)((const char *)args.queries + first_column * key_bytes),
                  group.rows * heads);
    fence_shared_writes();
    __syncthreads();

    auto prefetch = [&](int at) {
        if (at >= length || threadIdx.x >= CHUNKS * TILE) return;
        int64_t slot = shared.slots[at + threadIdx.x / CHUNKS];
        prefetch_to_l2((const char *)args.keys.values + slot * key_bytes +
                       threadIdx.x % CHUNKS * CHUNK_ROW_BYTES);
        if (CHUNKS == 1 && threadIdx.x % 8 == 0) prefetch_to_l2(args.keys.scales + slot);
    };
    int entry = threadIdx.x / WARP * 16 + threadIdx.x % WARP / QUAD;
    uint32_t *scores =
        window.scores_of(blockIdx.x, threadIdx.x / 2 % 2) + first + entry + threadIdx.x % 2 * 8;
    Operand queries = Operand::chunks(shared_address(shared.queries), {});
    KeyFragment<CHUNKS> next;
    next.load(args.keys, shared.slots + entry);
    for (int tile = 1; tile < PREFETCH_TILES; tile++) prefetch(tile * TILE);
    float sums[COLUMNS / 8][4] = {};
    for (int at = 0; at < length; at += TILE) {
        KeyFragment<CHUNKS> keys = next;
        next.load(args.keys, shared.slots + min(at + TILE, length - TILE) + entry);
        pin(sums);
        begin_products();
#pragma unroll
        for (int step = 0; step < 4 * CHUNKS; step++) {
            Operand part = queries + step / 4 * sizeof shared.queries[0] + step % 4 * STEP_BYTES;
            score_step<CHUNKS == 1>(sums, keys.steps[step], part, step > 0);
        }
        commit_products();
        prefetch(at + PREFETCH_TILES * TILE);
        wait_for_products(sums);
        float totals[ROWS][2] = {};
#pragma unroll
        for (int i = 0; i < COLUMNS / 8; i++) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float &total = totals[i * 8 / heads][half];
                total += weights[i].x * fmaxf(sums[i][2 * half], 0);
                total += weights[i].y * fmaxf(sums[i][2 * half + 1], 0);
            }
        }
#pragma unroll
        for (int row = 0; row < ROWS; row += 2) {
            float score = trade(trade(totals[row][0], totals[row][1], 1),
                                trade(totals[row + 1][0], totals[row + 1][1], 1), 2);
            scores[(int64_t)row * window.pitch + at] = order_key(score * keys.scale);
        }
    }
#else
    __trap();
#endif
}

template <int CHUNKS> void launch_scores(CudaDevice *device, const ScoreWindow &window) {
    constexpr int least_piece = 4 * TILE;
    int context = window.args.rows.max_context;
    int to_fill = blocks_per_processor(CHUNKS) * device->info.processors / window.groups;
    int pieces = std::max(std::min(to_fill, context / least_piece), divide_up(context, MAX_PIECE));
    launch(device, "index_scores_hopper",
           window.group_rows == 2 ? hopper_score_kernel<CHUNKS, 2> : hopper_score_kernel<CHUNKS, 4>,
           {dim3(window.groups, pieces), WARPGROUP, sizeof(ScoreShared<CHUNKS>)}, window);
}

} // namespace

int hopper_group_rows(const CudaDevice *device, const SelectEntriesArgs &args) {
    int heads = args.shape.heads;
    bool fits = args.shape.width == KEY_WIDTH && (heads == COLUMNS / 2 || heads == COLUMNS / 4);
    return fits && runs_on_hopper(device, args.kernel) ? COLUMNS / heads : 0;
}

void score_on_hopper(CudaDevice *device, const ScoreWindow &window) {
    (window.args.keys.scales ? launch_scores<1> : launch_scores<2>)(device, window);
}
