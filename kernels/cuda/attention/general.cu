// Attention in fp32 arithmetic, for any type and geometry. A block keeps its queries in shared
// memory and reads keys and values straight from global memory, each once for all its queries.
#include "kernels/cuda/attention/pieces.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP, BLOCKS_PER_PROCESSOR = 2;
constexpr int QUERIES = NARROW_QUERIES, KEYS = WARP, KEYS_PER_WARP = KEYS / WARPS;
constexpr int USUAL_COLUMNS = 2, MOST_COLUMNS = 8; // of the output, per thread

// One value for each query. The padding spreads consecutive ones over the banks.
struct alignas(VECTOR_BYTES) PerQuery {
    float at[QUERIES];
};
struct Padded : PerQuery {
    float padding[4];
};

struct State {
    Padded weights[KEYS]; // first the scores
    PerQuery peak, mass, correction;
    KeyRange seen[QUERIES];
    int slot[KEYS];
};

// Sums each of COUNT values over the warp. Lane i is left with sums 2i and 2i + 1.
template <int COUNT> __device__ __forceinline__ void scatter_sums(float *values) {
    if constexpr (COUNT > 2) {
        constexpr int half = COUNT / 2, distance = half / 2;
        bool upper = threadIdx.x & distance;
#pragma unroll
        for (int i = 0; i < half; i++) {
            float given = upper ? values[i] : values[i + half];
            float kept = upper ? values[i + half] : values[i];
            values[i] = kept + __shfl_xor_sync(ALL_LANES, given, distance);
        }
        scatter_sums<half>(values);
    }
}

// The warps together ask for a whole row at once, so that the loops below wait for it only once.
template <typename T> __device__ __forceinline__ void prefetch(const T *row, int width) {
    constexpr int line = 128 / sizeof(T);
    for (int column = threadIdx.x / WARP * line; column < width; column += WARPS * line) {
        prefetch_to_l2(row + column);
    }
}

// The lanes of a warp share out the columns.
template <typename T>
__device__ __forceinline__ void add_products(float *sums, const Padded *queries, HeadView keys,
                                             CacheReader<T> read, int width, const int *slots,
                                             int key_head) {
    const T *rows[KEYS_PER_WARP];
#pragma unroll
    for (int key = 0; key < KEYS_PER_WARP; key++)
        rows[key] = head_of<T>(keys, slots[key], key_head);
#pragma unroll 3
    for (int column = threadIdx.x % WARP; column < width; column += WARP) {
        PerQuery query = queries[column];
#pragma unroll
        for (int key = 0; key < KEYS_PER_WARP; key++) {
            float value = read(rows[key], column);
#pragma unroll
            for (int i = 0; i < QUERIES; i++) sums[key * QUERIES + i] += value * query.at[i];
        }
    }
}

template <typename T>
__device__ __forceinline__ void score(const Problem &problem, State &state, const Padded *queries,
                                      int key_head) {
    int first = threadIdx.x / WARP * KEYS_PER_WARP, own = 2 * (threadIdx.x % WARP);
    float sums[KEYS_PER_WARP * QUERIES] = {};
    CacheReader<T> read = {problem.key_format, problem.cache.width};
    add_products<T>(sums, queries, problem.front, read, problem.front_width, state.slot + first,
                    key_head);
    add_products<T>(sums, queries + problem.front_width, problem.back, read,
                    problem.key_width - problem.front_width, state.slot + first, key_head);
    scatter_sums<KEYS_PER_WARP * QUERIES>(sums);
    float *to = state.weights[first + own / QUERIES].at + own % QUERIES;
    to[0] = sums[0];
    to[1] = sums[1];
}

// A warp per query, a lane per key.
__device__ __forceinline__ void weigh(State &state, int first_key) {
    int key = threadIdx.x % WARP;
    for (int query = threadIdx.x / WARP; query < QUERIES; query += WARPS) {
        float &place = state.weights[key].at[query];
        KeyRange seen = state.seen[query];
        float score =
            first_key + key >= seen.first && first_key + key < seen.end ? place : -INFINITY;
        float old_peak = state.peak.at[query], peak = fmaxf(old_peak, warp_max(score));
        place = exp2f(score - peak);
        float mass = warp_sum(place), correction = exp2f(old_peak - peak);
        __syncwarp();
        if (key > 0) continue;
        state.peak.at[query] = peak;
        state.correction.at[query] = correction;
        state.mass.at[query] = state.mass.at[query] * correction + mass;
    }
}

template <typename T, int COLUMNS>
__device__ __forceinline__ void add_values(float (&sums)[QUERIES][COLUMNS], const Problem &problem,
                                           const State &state, int key_head) {
    if ((int)threadIdx.x >= problem.value_width) return;
    CacheReader<T> read = {problem.value_format, problem.cache.width};
#pragma unroll
    for (int i = 0; i < QUERIES * COLUMNS; i++) {
        sums[i / COLUMNS][i % COLUMNS] *= state.correction.at[i / COLUMNS];
    }
#pragma unroll 8
    for (int key = 0; key < KEYS; key++) {
        const T *row = head_of<T>(problem.values, state.slot[key], key_head);
        PerQuery weight = state.weights[key];
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) {
            float value = read(row, min(i * THREADS + threadIdx.x, problem.value_width - 1));
#pragma unroll
            for (int query = 0; query < QUERIES; query++)
                sums[query][i] += weight.at[query] * value;
        }
    }
}

template <typename T>
__device__ void load_queries(const Problem &problem, const Piece &piece, State &state,
                             Padded *queries, int key_head) {
    for (int query = threadIdx.x / WARP; query < QUERIES; query += WARPS) {
        int index = piece.first_query + min(query, piece.queries - 1);
        const T *from = problem.at<T>(problem.query, index, key_head);
        for (int column = threadIdx.x % WARP; column < problem.key_width; column += WARP) {
            queries[column].at[query] = to_float(from[column]) * (problem.scale * LOG2_E);
        }
        if (threadIdx.x % WARP > 0) continue;
        state.seen[query] = keys_of(problem, piece, query);
        state.peak.at[query] = piece.resumes ? problem.lse_at(index, key_head) * LOG2_E : NO_PEAK;
        state.mass.at[query] = piece.resumes ? 1 : 0;
    }
}

// Calls visit(sum, query, column) for the sums of this thread that are in the output.
template <int COLUMNS, typename Visit>
__device__ __forceinline__ void for_each_sum(float (&sums)[QUERIES][COLUMNS],
                                             const Problem &problem, const Piece &piece,
                                             Visit visit) {
#pragma unroll
    for (int i = 0; i < QUERIES * COLUMNS; i++) {
        int query = i / COLUMNS, column = i % COLUMNS * THREADS + threadIdx.x;
        if (query < piece.queries && column < problem.value_width) {
            visit(sums[query][i % COLUMNS], query, column);
        }
    }
}

template <typename T, typename Cached, int COLUMNS>
__global__ void __launch_bounds__(THREADS, COLUMNS == USUAL_COLUMNS ? BLOCKS_PER_PROCESSOR : 1)
    general_kernel(const __grid_constant__ Problem problem,
                   const __grid_constant__ PiecePlan plan) {
    extern __shared__ Padded queries[]; // [key_width]
    __shared__ State state;
    __shared__ T *outputs[QUERIES];
    take_turn();
    int index = blockIdx.x / problem.key_heads, key_head = blockIdx.x % problem.key_heads;
    if (index >= *plan.narrow.count) return;
    Piece piece = plan.narrow.items[index];
    int own = threadIdx.x;
    if (own < piece.queries) {
        outputs[own] = problem.at<T>(problem.output, piece.first_query + own, key_head);
    }
    load_queries<T>(problem, piece, state, queries, key_head);
    __syncthreads();

    float sums[QUERIES][COLUMNS] = {};
    if (piece.resumes) {
        for_each_sum(sums, problem, piece, [&](float &sum, int query, int column) {
            sum = to_float(outputs[query][column]);
        });
    }
    int end_key = end_key_of(problem, piece);
    for (int first = piece.first_key; first < end_key; first += KEYS) {
        // Past the end, the last key stands in with no weight: other slots may hold NaN.
        int slot = slot_of(problem, piece, min(first + own % KEYS, end_key - 1));
        if (own < KEYS) state.slot[own] = slot;
        prefetch(head_of<Cached>(problem.front, slot, key_head), problem.front_width);
        prefetch(head_of<Cached>(problem.values, slot, key_head), problem.value_width);
        __syncthreads();
        score<Cached>(problem, state, queries, key_head);
        __syncthreads();
        weigh(state, first);
        __syncthreads();
        add_values<Cached>(sums, problem, state, key_head);
        __syncthreads();
    }

    if (own < piece.queries) {
        state.correction.at[own] = finish_softmax(problem, plan, piece, key_head, own,
                                                  state.peak.at[own], state.mass.at[own], true);
    }
    __syncthreads();
    int64_t first_partial = plan.partial_index(problem, piece.partial, key_head, 0);
    for_each_sum(sums, problem, piece, [&](float sum, int query, int column) {
        sum *= state.correction.at[query];
        if (piece.partial == NO_PARTIAL) {
            outputs[query][column] = from_float<T>(sum);
        } else {
            plan.partial_outputs[(first_partial + query) * problem.value_width + column] = sum;
        }
    });
}

} // namespace

Tiling general_tiling(const CudaDevice *device) {
    return {BLOCKS_PER_PROCESSOR * device->info.processors, 0};
}

void run_general(CudaDevice *device, const Problem &problem, const PiecePlan &plan) {
    constexpr size_t static_bytes = sizeof(State) + QUERIES * sizeof(void *);
    int widest_key = (int)((device->shared_memory_limit - static_bytes) / sizeof(Padded));
    if (problem.key_width > widest_key || problem.value_width > MOST_COLUMNS * THREADS) {
        device_fail(device,
                    "attention on this GPU takes keys of up to %d values and values of up to %d, "
                    "not %d and %d",
                    widest_key, MOST_COLUMNS * THREADS, problem.key_width, problem.value_width);
        return;
    }
    LaunchShape shape = {(unsigned)plan.narrow.bound * problem.key_heads, THREADS,
                         problem.key_width * sizeof(Padded)};
    with_types(device, problem, [&](auto zero, auto cached) {
        using T = decltype(zero);
        using Cached = decltype(cached);
        auto kernel = problem.value_width <= USUAL_COLUMNS * THREADS
                          ? general_kernel<T, Cached, USUAL_COLUMNS>
                          : general_kernel<T, Cached, MOST_COLUMNS>;
        launch(device, "attend_general", kernel, shape, problem, plan);
    });
}
