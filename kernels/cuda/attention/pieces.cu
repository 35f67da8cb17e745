#include "kernels/cuda/attention/pieces.cuh"
#include "kernels/cuda/running_sum.cuh"

namespace {

constexpr int THREADS = 256, WARPS = THREADS / WARP;
// Little work is cut to fill the card once. More is cut into pieces of AMPLE_KEYS, until it fills
// the card MOST_WAVES times, which evens out ragged lengths.
constexpr int KEY_STEP = 32, LEAST_SPLIT_KEYS = 32, AMPLE_KEYS = 256, MOST_WAVES = 3;

__host__ __device__ int pieces_per_wave(const Problem &problem, Tiling tiling) {
    return max_int(1, tiling.resident / problem.key_heads);
}

// `work` counts the keys of all narrow tiles.
__device__ int keys_per_piece(int64_t work, int wave) {
    int one_wave = (int)min(work / wave + 1, (int64_t)1 << 30);
    int keys = max(min(one_wave, AMPLE_KEYS), divide_up(one_wave, MOST_WAVES));
    return round_up(max(keys, LEAST_SPLIT_KEYS), KEY_STEP);
}

// One span's share of the work: `tiles` of queries, each over `splits` ranges of keys.
struct SpanShare {
    Piece whole;
    int tiles, splits, split_keys;
    int first_piece, first_merge;
    bool wide;

    __device__ int keys() const {
        return whole.end_key - whole.first_key;
    }
};

// Called by the whole block for successive spans; `laid` is the length of the earlier contexts.
__device__ SpanShare share_of(const Problem &problem, const PiecePlan &plan, Tiling tiling,
                              int index, int64_t &laid) {
    Span span = index < problem.rows.span_count ? problem.rows.spans[index] : Span{};
    bool served = span.row_count > 0 && (problem.path == ANY_PATH || problem.path == span.path);
    int context = served ? problem.rows.visible[span.first_row + span.row_count - 1] : 0;
    SpanShare share = {{span.first_row * problem.group, span.row_count * problem.group, 0, context,
                        span.request_slot, NO_PARTIAL}};
    if (served) share.whole.first_key = problem.first_key_of(span.first_row);
    if (problem.window.length) {
        int64_t start = running_sum<int64_t>(context, laid), place = start - problem.window.start;
        if (index <= problem.rows.span_count) plan.starts[index] = start;
        share.whole.first_key = min((int64_t)context, max((int64_t)0, -place));
        share.whole.end_key = min((int64_t)context, max((int64_t)0, problem.window.length - place));
        share.whole.origin = (int)place;
        share.whole.resumes = place < 0;
    }
    share.wide = tiling.wide_queries && share.whole.queries > MOST_NARROW_SPAN;
    if (share.keys() > 0) {
        share.tiles =
            divide_up(share.whole.queries, share.wide ? tiling.wide_queries : NARROW_QUERIES);
    }
    return share;
}

// By one warp.
__device__ void write_pieces(const Problem &problem, const SpanShare &share, const PiecePlan &plan,
                             Tiling tiling, int first_partial) {
    int tile_queries = share.wide ? tiling.wide_queries : NARROW_QUERIES;
    const BoundedList<Piece> &list = share.wide ? plan.wide : plan.narrow;
    for (int i = threadIdx.x % WARP; i < share.tiles * share.splits; i += WARP) {
        // Later queries see more keys, so they start first.
        int tile = share.tiles - 1 - i % share.tiles, split = i / share.tiles;
        Piece piece = share.whole;
        piece.first_query += tile * tile_queries;
        piece.queries = min(tile_queries, piece.queries - tile * tile_queries);
        if (share.splits > 1) {
            piece.first_key += split * share.split_keys;
            piece.end_key = min(piece.end_key, piece.first_key + share.split_keys);
            piece.partial = first_partial + tile * share.splits + split;
            piece.resumes &= split == 0;
        } else {
            piece.first_key =
                max(piece.first_key, problem.first_key_of(piece.first_query / problem.group));
        }
        if (share.splits > 1 && split == 0 && share.first_merge + tile < plan.merges.bound) {
            plan.merges.items[share.first_merge + tile] = {piece.first_query, piece.queries,
                                                           piece.partial, share.splits};
        }
        if (share.first_piece + i < list.bound) list.items[share.first_piece + i] = piece;
    }
}

// Two counts that share one running sum.
__device__ int64_t pair_of(int low, int high) {
    return low | (int64_t)high << 32;
}

__global__ void __launch_bounds__(THREADS)
    plan_kernel(const __grid_constant__ Problem problem, const __grid_constant__ PiecePlan plan,
                Tiling tiling) {
    __shared__ SpanShare shares[THREADS];
    __shared__ int first_partials[THREADS];
    take_turn();
    int spans = problem.rows.span_count;
    int64_t laid = 0, work = 0;
    SpanShare share;
    for (int first = 0; first <= spans; first += THREADS) {
        share = share_of(problem, plan, tiling, first + threadIdx.x, laid);
        if (!share.wide) work += (int64_t)share.tiles * share.keys();
    }
    work = block_reduce(work, Add{}, (int64_t)0);
    int most_keys = keys_per_piece(work, pieces_per_wave(problem, tiling));

    int64_t pieces = 0, merged = 0; // (narrow, wide) and (merges, partials)
    laid = 0;
    for (int first = 0; first < spans; first += THREADS) {
        if (spans >= THREADS) share = share_of(problem, plan, tiling, first + threadIdx.x, laid);
        share.splits = share.wide ? 1 : max(1, divide_up(share.keys(), most_keys));
        share.split_keys = round_up(divide_up(share.keys(), share.splits), KEY_STEP);
        int count = share.tiles * share.splits;
        int64_t before = running_sum(share.wide ? pair_of(0, count) : pair_of(count, 0), pieces);
        share.first_piece = (int)(share.wide ? before >> 32 : before);
        before = running_sum(share.splits > 1 ? pair_of(share.tiles, count) : 0, merged);
        share.first_merge = (int)before;
        shares[threadIdx.x] = share;
        first_partials[threadIdx.x] = (int)(before >> 32);
        __syncthreads();
        for (int i = threadIdx.x / WARP; i < min(THREADS, spans - first); i += WARPS) {
            write_pieces(problem, shares[i], plan, tiling, first_partials[i]);
        }
    }
    if (threadIdx.x == 0) {
        *plan.narrow.count = (int)pieces;
        *plan.wide.count = (int)(pieces >> 32);
        *plan.merges.count = (int)merged;
    }
}

// A bound of the tiles of `size` queries, when no span of more than `longest` is counted.
int most_tiles(const Problem &problem, int longest, int size) {
    int64_t spans = problem.rows.span_count, queries = (int64_t)problem.rows.count * problem.group;
    return (int)min(spans * divide_up(longest, size), queries / size + spans);
}

template <typename T> BoundedList<T> carve_list(Carver &carver, int bound) {
    T *items = carver.take<T>(bound);
    return {items, carver.take<int>(1), bound};
}

} // namespace

PiecePlan carve_plan(Carver &carver, const Problem &problem, Tiling tiling) {
    int longest = problem.longest_span() * problem.group;
    int wanted = MOST_WAVES * pieces_per_wave(problem, tiling);
    bool any_wide = tiling.wide_queries && longest > MOST_NARROW_SPAN;
    int tiles = most_tiles(problem, any_wide ? MOST_NARROW_SPAN : longest, NARROW_QUERIES);
    // Splitting adds at most `wanted` pieces, and at least one for each tile that it splits.
    int64_t most_added = (int64_t)tiles * ((problem.rows.max_context - 1) / LEAST_SPLIT_KEYS);
    int added = (int)min((int64_t)wanted, most_added), merges = min(tiles, added);
    PiecePlan plan = {};
    plan.narrow = carve_list<Piece>(carver, tiles + added);
    plan.wide =
        carve_list<Piece>(carver, any_wide ? most_tiles(problem, longest, tiling.wide_queries) : 0);
    plan.merges = carve_list<Merge>(carver, merges);
    plan.starts = carver.take<int64_t>(problem.rows.span_count + 1);
    plan.partial_queries = min(longest, NARROW_QUERIES);
    size_t partials = (size_t)(merges + added) * problem.key_heads * plan.partial_queries;
    plan.partial_masses = carver.take<float>(partials);
    plan.partial_outputs = carver.take<float>(partials * problem.value_width);
    return plan;
}

void make_plan(CudaDevice *device, const Problem &problem, const PiecePlan &plan, Tiling tiling) {
    launch(device, "plan_pieces", plan_kernel, {1, THREADS}, problem, plan, tiling);
}
