// Grouped-query attention for decode spans, in bf16 on the tensor cores of Ampere and later.
//
// The tiles of all spans lie along a line, of which each split takes an equal range. Its blocks,
// one for each key head and batch of queries, read the same slots at the same time. Every block
// works its range out for itself, so there is no plan. gqa_splits.cuh joins the split spans.
#include "kernels/cuda/attention/gqa_splits.cuh"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/running_sum.cuh"
#include "kernels/cuda/slot_cursor.cuh"

namespace {

constexpr int WARPS = 4, THREADS = WARPS * WARP, BLOCK_QUERIES = WARPS * WARP_QUERIES;
constexpr int TILE_KEYS = 64, STAGES = 3, WIDEST_HEAD = 128;

// A stage is a tile of [key | value] rows. Narrower heads are padded with zeros.
template <int WIDTH> struct HeadTiles {
    static constexpr int KEYS = MMA_DEPTH, VALUE_WIDTH = WIDTH; // of one step of a warp
    static constexpr int VECTORS = WIDTH / VECTOR;
    static constexpr int STAGE_BYTES = TILE_KEYS * 2 * WIDTH * sizeof(bf16);
    static constexpr int BYTES = STAGES * STAGE_BYTES;
};

// Each warp copies a quarter of every tile. Keys past the end become zeros.
template <typename Shape, typename Cached> struct TileCopier {
    static constexpr int ROWS = TILE_KEYS / WARPS, ROWS_AT_ONCE = WARP / (2 * Shape::VECTORS);
    static constexpr int COPIES = ROWS / ROWS_AT_ONCE; // of a thread

    const Problem &problem;
    const Piece &piece;
    int key_head;
    // Lane i follows the warp's row i.
    SlotCursor<TILE_KEYS> cursor = {
        problem.cache, piece.origin,
        piece.first_key + (int)(threadIdx.x / WARP * ROWS + threadIdx.x % ROWS), piece.end_key};

    static __device__ __forceinline__ int row_of_copy(int copy) {
        return copy * ROWS_AT_ONCE + threadIdx.x % WARP / (2 * Shape::VECTORS);
    }

    static __device__ __forceinline__ uint32_t place(uint32_t stage, int copy) {
        return stage + tile_offset<TILE_KEYS>(threadIdx.x / WARP * ROWS + row_of_copy(copy),
                                              threadIdx.x % (2 * Shape::VECTORS));
    }

    static __device__ __forceinline__ void widen(uint32_t stage) {
        CachedVector<Cached>::template widen<COPIES>([=](int copy) { return place(stage, copy); });
    }

    __device__ __forceinline__ void copy(uint32_t stage, int first_key) {
        int slots = cursor.next(problem.cache);
        int vector = threadIdx.x % (2 * Shape::VECTORS), column = vector % Shape::VECTORS * VECTOR;
        HeadView view = vector < Shape::VECTORS ? problem.front : problem.values;
        bool exists = column < problem.key_width;
        const char *from =
            (const char *)(head_of<Cached>(view, 0, key_head) + (exists ? column : 0));
        int slot_bytes = (int)(view.row_stride * sizeof(Cached));
        if (first_key < piece.end_key) {
#pragma unroll
            for (int i = 0; i < COPIES; i++) {
                int slot = __shfl_sync(ALL_LANES, slots, row_of_copy(i));
                CachedVector<Cached>::copy(
                    place(stage, i), (const Cached *)(from + (int64_t)max(slot, 0) * slot_bytes),
                    exists && slot != NO_SLOT);
            }
        }
        commit_copies();
    }
};

// The warps' results, which take the stages' place at the end of a piece.
template <int WIDTH> struct WarpResults {
    float sums[BLOCK_QUERIES][WIDTH + 8]; // padded against bank conflicts
    float peak[BLOCK_QUERIES], mass[BLOCK_QUERIES];
};

// A piece of at most BLOCK_QUERIES. The warps that its queries do not need share out the keys.
template <int WIDTH, typename Cached> struct PieceAttention : WarpSoftmax<HeadTiles<WIDTH>> {
    using Shape = HeadTiles<WIDTH>;

    const Problem &problem;
    const Piece &piece;
    int key_head;
    int query_warps = piece.queries <= WARP_QUERIES       ? 1
                      : piece.queries <= 2 * WARP_QUERIES ? 2
                                                          : WARPS;
    int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    uint32_t queries[WIDTH / MMA_DEPTH][4];

    __device__ __forceinline__ PieceAttention(const Problem &problem, const Piece &piece,
                                              int key_head)
        : WarpSoftmax<Shape>{}, problem(problem), piece(piece), key_head(key_head) {}

    __device__ __forceinline__ void load_queries() {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int query = warp % query_warps * WARP_QUERIES + this->query_in_warp(half);
            const bf16 *from = problem.at<bf16>(
                problem.query, piece.first_query + min(query, piece.queries - 1), key_head);
#pragma unroll
            for (int i = 0; i < WIDTH / MMA_COLUMNS; i++) {
                bool exists = query < piece.queries && this->column_of(i) < problem.key_width;
                queries[i / 2][i % 2 * 2 + half] =
                    exists ? *(const uint32_t *)(from + this->column_of(i)) : 0;
            }
            this->seen[half] = keys_of(problem, piece, query);
            this->peak[half] = NO_PEAK;
        }
    }

    // Rows `first_row` on of the stage, which are keys `first_key` on.
    __device__ __forceinline__ void step(uint32_t stage, int first_row, int first_key) {
        uint32_t b[4];
#pragma unroll
        for (int i = 0; i < 8; i++) this->scores[i / 4][i % 4] = 0;
#pragma unroll
        for (int i = 0; i < WIDTH / MMA_DEPTH; i++) {
            int row = first_row + lane / 16 * MMA_COLUMNS + lane % 8;
            load_matrices(b, stage + tile_offset<TILE_KEYS>(row, 2 * i + lane / 8 % 2));
            mma_bf16(this->scores[0], queries[i], b[0], b[1]);
            mma_bf16(this->scores[1], queries[i], b[2], b[3]);
        }
        this->template weigh<true>(
            first_key, problem.scale * CachedVector<Cached>::scale_of(problem.key_format) * LOG2_E);
        this->adopt_weights();
#pragma unroll
        for (int i = 0; i < Shape::VECTORS; i += 2) {
            int vector = Shape::VECTORS + i + lane / 16;
            load_matrices_transposed(b,
                                     stage + tile_offset<TILE_KEYS>(first_row + lane % 16, vector));
            mma_bf16(this->sums[i], this->weights[0], b[0], b[1]);
            mma_bf16(this->sums[i + 1], this->weights[0], b[2], b[3]);
        }
    }

    __device__ __forceinline__ void attend(uint32_t stages) {
        TileCopier<Shape, Cached> copier = {problem, piece, key_head};
#pragma unroll
        for (int i = 0; i < STAGES - 1; i++) {
            copier.copy(stages + i * Shape::STAGE_BYTES, piece.first_key + i * TILE_KEYS);
        }
        load_queries();
        int current = 0, spent = STAGES - 1;
        int own_row = warp / query_warps * Shape::KEYS,
            rows_apart = WARPS / query_warps * Shape::KEYS;
        for (int first = piece.first_key; first < piece.end_key; first += TILE_KEYS) {
            wait_for_copies<STAGES - 2>();
            copier.widen(stages + current * Shape::STAGE_BYTES);
            __syncthreads();
            copier.copy(stages + spent * Shape::STAGE_BYTES, first + (STAGES - 1) * TILE_KEYS);
#pragma unroll 1
            for (int row = own_row; row < min(TILE_KEYS, piece.end_key - first);
                 row += rows_apart) {
                step(stages + current * Shape::STAGE_BYTES, row, first + row);
            }
            spent = current;
            current = current + 1 == STAGES ? 0 : current + 1;
        }
        __syncthreads();
    }

    __device__ __forceinline__ void share(WarpResults<WIDTH> &results) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int row = warp * WARP_QUERIES + this->query_in_warp(half);
            float mass = group_reduce<4>(this->mass[half], Add{});
            if (this->column_of(0) == 0)
                results.peak[row] = this->peak[half], results.mass[row] = mass;
#pragma unroll
            for (int i = 0; i < Shape::VECTORS; i++) {
                *(float2 *)&results.sums[row][this->column_of(i)] = {this->sums[i][2 * half],
                                                                     this->sums[i][2 * half + 1]};
            }
        }
        __syncthreads();
    }

    // A thread takes eight columns of a query. `skipped` queries of the span are other blocks'.
    __device__ __forceinline__ void store(const WarpResults<WIDTH> &results, const PiecePlan &plan,
                                          int skipped) const {
        Piece span = piece;
        span.first_query -= skipped;
        int column = threadIdx.x % Shape::VECTORS * VECTOR, apart = query_warps * WARP_QUERIES;
        for (int query = threadIdx.x / Shape::VECTORS;
             query < piece.queries && column < problem.value_width;
             query += THREADS / Shape::VECTORS) {
            float peak = NO_PEAK, mass = 0;
            Packed<float, VECTOR> sums = {};
            for (int row = query; row < BLOCK_QUERIES; row += apart)
                peak = fmaxf(peak, results.peak[row]);
            for (int row = query; row < BLOCK_QUERIES; row += apart) {
                float weight = fast_exp2(results.peak[row] - peak);
                auto part = *(const Packed<float, VECTOR> *)&results.sums[row][column];
                mass += weight * results.mass[row];
#pragma unroll
                for (int i = 0; i < VECTOR; i++) sums.at[i] += weight * part.at[i];
            }
            float factor = finish_softmax(problem, plan, span, key_head, skipped + query, peak,
                                          mass, column == 0);
            factor *= CachedVector<Cached>::scale_of(problem.value_format);
            Packed<bf16, VECTOR> rounded;
#pragma unroll
            for (int i = 0; i < VECTOR; i++) rounded.at[i] = sums.at[i] *= factor;
            if (piece.partial == NO_PARTIAL) {
                bf16 *to = problem.at<bf16>(problem.output, piece.first_query + query, key_head);
                *(Packed<bf16, VECTOR> *)(to + column) = rounded;
            } else {
                int64_t index =
                    plan.partial_index(problem, piece.partial, key_head, skipped + query);
                *(Packed<float, VECTOR> *)(plan.partial_outputs + index * problem.value_width +
                                           column) = sums;
            }
        }
        __syncthreads();
    }
};

// The whole of a span, which has no keys if it is not ours.
__device__ __forceinline__ Piece read_span(const Problem &problem, int index) {
    Span span = problem.rows.spans[index];
    if (span.path != PATH_DECODE || span.row_count == 0) return {};
    return {span.first_row * problem.group,
            span.row_count * problem.group,
            problem.first_key_of(span.first_row),
            problem.rows.visible[span.first_row + span.row_count - 1],
            span.request_slot,
            NO_PARTIAL};
}

__device__ __forceinline__ int tiles_of(const Piece &span) {
    return divide_up(span.end_key - span.first_key, TILE_KEYS);
}

// A split's range of the line, and the span at which it has arrived.
struct LinePlace {
    int quota, begin, end;
    int span, span_start;
};

__device__ __forceinline__ LinePlace find_range(const Problem &problem, int split, int splits) {
    __shared__ int2 first_span;
    int spans = problem.rows.span_count, each = divide_up(spans, THREADS);
    int span = threadIdx.x * each, own = 0, total = 0;
    for (int i = span; i < min(span + each, spans); i++) own += tiles_of(read_span(problem, i));
    int start = running_sum(own, total), quota = max(divide_up(total, splits), 1);
    int begin = split * quota;
    if (begin >= total) return {};
    if (start <= begin && begin < start + own) {
        for (int tiles; each > 1 && start + (tiles = tiles_of(read_span(problem, span))) <= begin;
             span++) {
            start += tiles;
        }
        first_span = {span, start};
    }
    __syncthreads();
    return {quota, begin, min(begin + quota, total), first_span.x, first_span.y};
}

// The grid is [key heads, batches of queries, splits]. Without `counters`, its blocks do not wait
// for each other, and leave split spans to merge_partials.
template <int WIDTH, typename Cached>
__global__ void __launch_bounds__(THREADS, 2 * WIDEST_HEAD / WIDTH)
    gqa_kernel(const __grid_constant__ Problem problem, const __grid_constant__ PiecePlan plan,
               MeetingCounter *counters) {
    extern __shared__ __align__(BAND_ROW_BYTES) char stages[];
    __shared__ SplitSpan split_spans[2]; // one that began before this block's range, and one in it
    static_assert(sizeof(WarpResults<WIDTH>) <= HeadTiles<WIDTH>::BYTES);
    if (threadIdx.x < 2) split_spans[threadIdx.x] = {};
    take_turn();
    int split = blockIdx.z, skipped = blockIdx.y * BLOCK_QUERIES;
    for (LinePlace place = find_range(problem, split, gridDim.z); place.span_start < place.end;
         place.span++) {
        Piece piece = read_span(problem, place.span);
        int start = place.span_start, end = place.span_start += tiles_of(piece);
        int first_split = start / place.quota, splits = (end - 1) / place.quota - first_split + 1;
        // Adding the first split keeps a span's partials clear of the previous span's.
        if (splits > 1) piece.partial = first_split + split;
        if (splits > 1 && threadIdx.x == 0) {
            split_spans[split == first_split] = {
                {piece.first_query, piece.queries, 2 * first_split, splits}, first_split};
        }
        piece.end_key =
            min(piece.end_key, piece.first_key + (min(place.end, end) - start) * TILE_KEYS);
        piece.first_key += max(place.begin - start, 0) * TILE_KEYS;
        piece.first_query += skipped;
        piece.queries = min(piece.queries - skipped, BLOCK_QUERIES);
        if (piece.queries <= 0) continue;

        PieceAttention<WIDTH, Cached> attention(problem, piece, blockIdx.x);
        attention.attend(shared_address(stages));
        attention.share(*(WarpResults<WIDTH> *)stages);
        attention.store(*(WarpResults<WIDTH> *)stages, plan, skipped);
    }
    __syncthreads();
    if (counters) {
        join_split_spans<WIDTH>(problem, plan, split_spans, counters, skipped, BLOCK_QUERIES);
    } else if (threadIdx.x == 0 && blockIdx.x == 0 && blockIdx.y == 0 && gridDim.z > 1) {
        plan.merges.items[split] = split_spans[1].merge;
        if (split == 0) *plan.merges.count = gridDim.z;
    }
}

bool is_narrow(const Problem &problem) {
    return problem.key_width <= WIDEST_HEAD / 2;
}

int block_bytes(const Problem &problem) {
    return is_narrow(problem) ? HeadTiles<WIDEST_HEAD / 2>::BYTES : HeadTiles<WIDEST_HEAD>::BYTES;
}

// As many splits as run at once.
dim3 grid_of(const CudaDevice *device, const Problem &problem) {
    const Rows &rows = problem.rows;
    int batches = divide_up(rows.decode_query_length * problem.group, BLOCK_QUERIES);
    int resident =
        device->info.processors * (int)(device->shared_memory_limit / block_bytes(problem));
    resident = min(resident, MEETING_COUNTERS);
    int64_t tiles = (int64_t)rows.span_count * divide_up(rows.max_context, TILE_KEYS);
    int splits = (int)min((int64_t)resident / (problem.key_heads * batches), tiles);
    return dim3(problem.key_heads, batches, max(splits, 1));
}

} // namespace

bool gqa_decode_takes(const CudaDevice *device, const Problem &problem) {
    const Rows &rows = problem.rows;
    return rows.span_count > 0 && rows.decode_query_length > 0 &&
           rows.decode_query_length <= MAX_QUERY_LENGTH && problem.key_width <= WIDEST_HEAD &&
           tensor_cores_take(device, problem);
}

PiecePlan carve_gqa_decode(Carver &carver, const CudaDevice *device, const Problem &problem) {
    int splits = grid_of(device, problem).z, merges = splits > 1 ? splits : 0;
    PiecePlan plan = {};
    plan.merges.items = carver.take<Merge>(merges);
    plan.merges.count = carver.take<int>(1);
    plan.merges.bound = merges;
    plan.partial_queries = problem.rows.decode_query_length * problem.group;
    size_t partials = (size_t)2 * merges * problem.key_heads * plan.partial_queries;
    plan.partial_masses = carver.take<float>(partials);
    plan.partial_outputs = carver.take<float>(partials * problem.value_width);
    return plan;
}

void run_gqa_decode(CudaDevice *device, const Problem &problem, const PiecePlan &plan,
                    MeetingCounter *counters) {
    auto kernel_for = [&](auto cached) {
        using Cached = decltype(cached);
        return is_narrow(problem) ? gqa_kernel<WIDEST_HEAD / 2, Cached>
                                  : gqa_kernel<WIDEST_HEAD, Cached>;
    };
    auto kernel =
        problem.key_format.encoding == CACHE_PLAIN ? kernel_for(bf16{}) : kernel_for(uint8_t{});
    LaunchShape shape = {grid_of(device, problem), THREADS, (size_t)block_bytes(problem)};
    bool meet = all_run_at_once((const void *)kernel, shape);
    launch(device, "attend_gqa_decode", kernel, shape, problem, plan, meet ? counters : nullptr);
    if (!meet) merge_partials(device, problem, plan);
}
