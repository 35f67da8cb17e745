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

struct BlockSum {
    unsigned before, all; // over the threads before this one, and over all
};

__device__ __forceinline__ BlockSum block_sum(unsigned value) {
    __shared__ unsigned totals[WARP];
    unsigned lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, through = running_sum(value);
    __syncthreads();
    if (lane == WARP - 1) totals[warp] = through;
    __syncthreads();
    return {through - value + __reduce_add_sync(ALL_LANES, lane < warp ? totals[lane] : 0),
            __reduce_add_sync(ALL_LANES, totals[lane])};
}

// A score is chosen if its order key, within `mask`, exceeds `prefix`; so are the first `ties`
// that equal it.
struct Cut {
    unsigned prefix, mask, ties;
    bool settled; // no tie is left out
};

// Keys past the end read as 0, which no score has.
struct RowScores {
    const uint32_t *scores;
    int count;

    // In no order.
    template <typename Visit> __device__ __forceinline__ void for_each(Visit visit) const {
        constexpr int step = 4 * SELECT_THREADS, batch = 8;
        int whole = count & ~3;
        for (int first = 4 * threadIdx.x; first < whole; first += batch * step) {
            uint4 keys[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                if (first + i * step < whole) keys[i] = *(const uint4 *)(scores + first + i * step);
            }
#pragma unroll
            for (int i = 0; i < batch; i++) {
                if (first + i * step >= whole) break;
                visit(keys[i].x), visit(keys[i].y), visit(keys[i].z), visit(keys[i].w);
            }
        }
        if (whole + (int)threadIdx.x < count) visit(scores[whole + threadIdx.x]);
    }

    // Narrows the cut by the digit at `shift`.
    __device__ __forceinline__ Cut narrow(Cut cut, int shift) const {
        __shared__ unsigned histogram[DIGITS];
        __shared__ Cut narrowed;
        static_assert(DIGITS == 2 * SELECT_THREADS);
        unsigned digit = DIGITS - 1 - 2 * threadIdx.x;
        histogram[digit] = histogram[digit - 1] = 0;
        __syncthreads();
        for_each([&](unsigned key) {
            if ((key & cut.mask) == cut.prefix) atomicAdd(&histogram[(key >> shift) % DIGITS], 1);
        });
        __syncthreads();
        unsigned here = histogram[digit], next = histogram[digit - 1];
        unsigned above = block_sum(here + next).before;
        if (above < cut.ties && cut.ties <= above + here + next) {
            if (cut.ties > above + here) above += here, here = next, digit--;
            narrowed = {cut.prefix | digit << shift, ~0u << shift, cut.ties - above,
                        cut.ties - above == here};
        }
        __syncthreads();
        return narrowed;
    }

    // Each lane gets a bit for each of 32 consecutive keys, of the warp's 1,024 from `first` on.
    __device__ __forceinline__ void classify(Cut cut, int first, unsigned &above,
                                             unsigned &tied) const {
        int lane = threadIdx.x % WARP, left = count - first - lane;
        unsigned keys[WARP];
#pragma unroll
        for (int i = 0; i < WARP; i++)
            keys[i] = i * WARP < left ? scores[first + lane + i * WARP] : 0;
#pragma unroll
        for (int i = 0; i < WARP; i++) {
            unsigned over = __ballot_sync(ALL_LANES, keys[i] > (cut.prefix | ~cut.mask));
            unsigned reached = __ballot_sync(ALL_LANES, keys[i] >= cut.prefix);
            if (lane == i) above = over, tied = reached;
        }
        tied &= ~above;
    }

    // Writes the indices of the chosen, in order.
    __device__ __forceinline__ void list(Cut cut, int32_t *to) const {
        constexpr int tie_shift = 16, below_ties = (1 << tie_shift) - 1; // two counts in one sum
        unsigned earlier_above = 0, earlier_ties = 0;
        for (int start = 0; start < count; start += SELECT_THREADS * WARP) {
            int first = start + threadIdx.x / WARP * WARP * WARP;
            unsigned above = 0, tied = 0;
            if (first < count) classify(cut, first, above, tied);
            BlockSum sum = block_sum(__popc(above) + (__popc(tied) << tie_shift));
            unsigned ties = min(earlier_ties + (sum.before >> tie_shift), cut.ties);
            int32_t *next = to + earlier_above + (sum.before & below_ties) + ties;
            for (; tied && ties < cut.ties; ties++, tied &= tied - 1) above |= tied & -tied;
            for (; above; above &= above - 1) {
                *next++ = start + threadIdx.x * WARP + __ffs(above) - 1;
            }
            earlier_above += sum.all & below_ties, earlier_ties += sum.all >> tie_shift;
        }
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
    return std::max({group, std::min(all, WINDOW_BYTES), narrow_scratch_bytes(device)});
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
