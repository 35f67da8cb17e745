// Each row's list: scores into scratch memory, a window of rows at a time, then a radix selection.
#include "kernels/cuda/ops.cuh"
#include "kernels/cuda/sparse/sparse.cuh"

#include <algorithm>

namespace {

constexpr size_t WINDOW_BYTES = 128 << 20;
constexpr int SCORE_THREADS = 256, HEADS_AT_ONCE = 8;
constexpr int SELECT_THREADS = 1024, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;

// For any type and shape. A thread takes a candidate.
__global__ void score_kernel(const __grid_constant__ ScoreWindow window, DType type,
                             bool tails_only) {
    extern __shared__ float queries[];
    take_turn();
    const SelectEntriesArgs &args = window.args;
    ScoredRows group = window.find(blockIdx.x);
    if ((int)blockIdx.z >= group.rows) return;
    int row = group.first_row + blockIdx.z, count = candidate_count(&args, row);
    int first = tails_only ? args.rows.visible[row] : blockIdx.y * SCORE_THREADS;
    if (count <= args.shape.top_k || first >= count) return;
    int heads = args.shape.heads, width = args.shape.width;
    for (int i = threadIdx.x; i < round_up(heads, HEADS_AT_ONCE) * width; i += SCORE_THREADS) {
        size_t index = (size_t)row * heads * width + i;
        queries[i] = i < heads * width ? load_as_float(args.queries, type, index) : 0;
    }
    __syncthreads();
    for (int index = first + threadIdx.x; index < count; index += gridDim.y * SCORE_THREADS) {
        size_t slot = candidate_slot(&args, group.request_slot, row, index);
        float score = 0;
        for (int head = 0; head < heads; head += HEADS_AT_ONCE) {
            float sums[HEADS_AT_ONCE] = {};
            for (int column = 0; column < width; column++) {
                float key = load_as_float(args.keys.values, type, slot * width + column);
#pragma unroll
                for (int i = 0; i < HEADS_AT_ONCE; i++) {
                    sums[i] += key * queries[(head + i) * width + column];
                }
            }
            const float *weights = args.weights + (size_t)row * heads + head;
#pragma unroll
            for (int i = 0; i < HEADS_AT_ONCE; i++) {
                if (head + i < heads) score += weights[i] * fmaxf(sums[i], 0);
            }
        }
        if (args.keys.scales) score *= args.keys.scales[slot];
        window.scores_of(blockIdx.x, blockIdx.z)[index] = order_key(score);
    }
}

// Over this lane and those before it.
__device__ __forceinline__ unsigned running_sum(unsigned value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        unsigned before = __shfl_up_sync(ALL_LANES, value, distance);
        if (threadIdx.x % WARP >= distance) value += before;
    }
    return value;
}

// Each warp gives its total, in its last lane.
__device__ __forceinline__ unsigned sum_of_earlier_warps(unsigned total) {
    __shared__ unsigned totals[WARP];
    unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    __syncthreads();
    if (lane == WARP - 1) totals[warp] = total;
    __syncthreads();
    return __reduce_add_sync(ALL_LANES, lane < warp ? totals[lane] : 0);
}

// A score is chosen if its order key, within `mask`, exceeds `prefix`; so are the first `ties`
// that equal it.
struct Cut {
    unsigned prefix, mask, ties;
    bool settled; // no tie is left out
};

// A warp takes a consecutive part of the scores, and a lane four at a time.
struct RowScores {
    const uint32_t *scores;
    int count;

    // Calls `visit(keys, index)` in all lanes. Keys past the end are 0, which no score has.
    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) const {
        constexpr int step = 4 * WARP, batch = 4;
        int part = round_up(divide_up(count, SELECT_THREADS / WARP), step);
        int begin = threadIdx.x / WARP * part, end = min(begin + part, count);
        for (int first = begin; first < end; first += batch * step) {
            int own = first + threadIdx.x % WARP * 4;
            uint4 loaded[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                loaded[i] =
                    own + i * step < end ? *(const uint4 *)(scores + own + i * step) : uint4{};
            }
#pragma unroll
            for (int i = 0; i < batch; i++) {
                if (first + i * step >= end) break;
                int index = own + i * step;
                unsigned keys[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
                if (first + (i + 1) * step > end) {
#pragma unroll
                    for (int j = 0; j < 4; j++) keys[j] = index + j < end ? keys[j] : 0;
                }
                visit(keys, index);
            }
        }
    }

    // Narrows the cut by the digit at `shift`.
    __device__ __forceinline__ Cut narrow(Cut cut, int shift) const {
        __shared__ unsigned histogram[DIGITS];
        __shared__ Cut narrowed;
        static_assert(DIGITS == 2 * SELECT_THREADS);
        unsigned digit = DIGITS - 1 - 2 * threadIdx.x;
        histogram[digit] = histogram[digit - 1] = 0;
        __syncthreads();
        for_each([&](const unsigned(&keys)[4], int) {
#pragma unroll
            for (unsigned key : keys) {
                if ((key & cut.mask) == cut.prefix)
                    atomicAdd(&histogram[(key >> shift) % DIGITS], 1);
            }
        });
        __syncthreads();
        unsigned here = histogram[digit], next = histogram[digit - 1];
        unsigned through = running_sum(here + next);
        through += sum_of_earlier_warps(through);
        unsigned above = through - here - next;
        if (above < cut.ties && cut.ties <= through) {
            if (cut.ties > above + here) above += here, here = next, digit--;
            narrowed = {cut.prefix | digit << shift, ~0u << shift, cut.ties - above,
                        cut.ties - above == here};
        }
        __syncthreads();
        return narrowed;
    }

    // Writes the indices of the chosen, in order.
    __device__ __forceinline__ void list(Cut cut, int32_t *to) const {
        constexpr int tie_shift = 16;
        auto tally = [&](unsigned key) {
            key &= cut.mask;
            return key > cut.prefix ? 1u : key == cut.prefix ? 1u << tie_shift : 0u;
        };
        auto tally_all = [&](const unsigned(&keys)[4]) {
            return tally(keys[0]) + tally(keys[1]) + tally(keys[2]) + tally(keys[3]);
        };
        unsigned above = 0, tied = 0;
        auto advance = [](unsigned &above, unsigned &tied, unsigned by) {
            above += by % (1 << tie_shift), tied += by >> tie_shift;
        };
        for_each([&](const unsigned(&keys)[4], int) { advance(above, tied, tally_all(keys)); });
        above = sum_of_earlier_warps(__reduce_add_sync(ALL_LANES, above));
        tied = sum_of_earlier_warps(__reduce_add_sync(ALL_LANES, tied));
        for_each([&](const unsigned(&keys)[4], int index) {
            unsigned own = tally_all(keys), through = running_sum(own);
            unsigned own_above = above, own_tied = tied;
            advance(own_above, own_tied, through - own);
#pragma unroll
            for (int j = 0; j < 4; j++) {
                unsigned kind = tally(keys[j]);
                if (kind == 1 || (kind && own_tied < cut.ties)) {
                    to[own_above + min(own_tied, cut.ties)] = index + j;
                }
                advance(own_above, own_tied, kind);
            }
            advance(above, tied, __shfl_sync(ALL_LANES, through, WARP - 1));
        });
    }
};

__global__ void __launch_bounds__(SELECT_THREADS)
    top_k_kernel(const __grid_constant__ ScoreWindow window) {
    take_turn();
    const SelectEntriesArgs &args = window.args;
    ScoredRows group = window.find(blockIdx.x);
    if ((int)blockIdx.y >= group.rows) return;
    int row = group.first_row + blockIdx.y, top_k = args.shape.top_k;
    RowScores scores = {window.scores_of(blockIdx.x, blockIdx.y), candidate_count(&args, row)};
    int32_t *slots = slot_list(args.lists, row) + 1;
    bool all = scores.count <= top_k;
    if (!all) {
        Cut cut = {0, 0, (unsigned)top_k, false};
#pragma unroll 1
        for (int shift = 32; shift > 0 && !cut.settled;) {
            shift = max(shift - DIGIT_BITS, 0);
            cut = scores.narrow(cut, shift);
        }
        scores.list(cut, slots);
        __syncthreads();
    }
    int count = min(scores.count, top_k);
    if (threadIdx.x == 0) slots[-1] = count;
    for (int i = threadIdx.x; i < count; i += SELECT_THREADS) {
        slots[i] = candidate_slot(&args, group.request_slot, row, all ? i : slots[i]);
    }
}

int pitch_for(int candidates) {
    return round_up(candidates, 64);
}

void score(CudaDevice *device, const ScoreWindow &window, bool on_hopper) {
    const SelectEntriesArgs &args = window.args;
    if (on_hopper) score_on_hopper(device, window);
    if (on_hopper && !args.tail.length) return;
    int pieces = on_hopper ? 1 : std::min(divide_up(window.pitch, SCORE_THREADS), WARP);
    size_t bytes = sizeof(float) * round_up(args.shape.heads, HEADS_AT_ONCE) * args.shape.width;
    launch(device, "index_scores", score_kernel,
           {dim3(window.groups, pieces, window.group_rows), SCORE_THREADS, bytes}, window,
           args.keys.scales ? DTYPE_FP8 : device->info.dtype, on_hopper);
}

} // namespace

size_t sparse_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    if (!limits->indexer.top_k) return 0;
    size_t group = sizeof(float) * MAX_GROUP_ROWS * pitch_for(limits->context + MAX_DRAFT_LENGTH);
    size_t all = group * (limits->rows / MAX_GROUP_ROWS + 1 + limits->spans);
    return std::max({group, std::min(all, WINDOW_BYTES), sparse_partial_bytes(device)});
}

void cuda_select_entries(CudaDevice *device, const SelectEntriesArgs *args) {
    const Rows &rows = args->rows;
    const Scratch &scratch = device->scratch[SCRATCH_SPARSE];
    int hopper_rows = hopper_group_rows(device, *args), most = rows.max_context + args->tail.length;
    ScoreWindow window = {};
    window.args = *args;
    window.group_rows = hopper_rows ? hopper_rows : 1;
    window.scores = (uint32_t *)scratch.data;
    window.pitch = pitch_for(most);
    int groups = rows.count / window.group_rows + rows.span_count;
    int longest = std::max(rows.decode_query_length, rows.prefill_query_length);
    int per_span = divide_up(longest, window.group_rows);
    if ((int64_t)per_span * rows.span_count <= groups) {
        window.groups_per_span = per_span;
        groups = per_span * rows.span_count;
    }
    size_t room = scratch.bytes / (sizeof(float) * window.group_rows * window.pitch);
    if (room == 0) {
        return device_fail(device, "select_entries: no scratch memory for a context of %d", most);
    }
    if (groups == 0) return;
    int step = divide_up(groups, divide_up(groups, std::min<size_t>(room, groups)));
    for (; window.first_group < groups; window.first_group += step) {
        window.groups = std::min(step, groups - window.first_group);
        if (most > args->shape.top_k) score(device, window, hopper_rows > 0);
        launch(device, "top_k", top_k_kernel,
               {dim3(window.groups, window.group_rows), SELECT_THREADS}, window);
    }
}
