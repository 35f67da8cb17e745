// The planner: one block that cuts the line of units into ranges.
#include "kernels/cuda/decode/splits.cuh"
#include "kernels/cuda/running_sum.cuh"

namespace {

constexpr int MAX_THREADS = 1024;
constexpr int UNIT_COST = 1;         // of loading queries and storing results, in tiles
constexpr int SECOND_PIECE_COST = 2; // to a split that has parts of two units

// Two sums in one word, so that one pass of shuffles serves both.
struct LineTally {
    static __device__ long long of(int units, int length) {
        return (long long)units << 32 | length;
    }
    static __device__ int units(long long tally) {
        return (int)(tally >> 32);
    }
    static __device__ int length(long long tally) {
        return (int)tally;
    }
};

// A unit takes up `unit_length` of the line: padding, then its tiles. The padding stands for the
// cost of starting another unit, or moves the unit's end to a cut.
struct LineLayout {
    int quota;
    int padding, multiple;

    __device__ int unit_length(int tiles) const {
        return round_up(tiles + padding, multiple);
    }
};

// Equal ranges balance any lengths but split a unit at almost every cut. Where lengths are
// alike, it is faster to leave a few splits idle and cut at the units' ends.
__device__ LineLayout choose_layout(const Schedule &schedule, int units, int tiles, int longest) {
    int splits = schedule.splits, cost = UNIT_COST;
    int balanced = max(divide_up(tiles + cost * units, splits), 1);
    int balanced_time = balanced + schedule.split_cost + SECOND_PIECE_COST;
    if (units <= splits) {
        int splits_per_unit = splits / max(units, 1);
        int quota = divide_up(longest, splits_per_unit);
        if (longest <= quota + schedule.split_cost) quota = max(longest, 1);
        int time = quota + (quota < longest ? schedule.split_cost : 0);
        // Idle blocks prefetch at once, and then make room for the next products. To have half the
        // card idle is worth a tile.
        int half = splits_per_unit / 2;
        if (schedule.prefetches && half > 0 && divide_up(longest, half) == quota + 1) quota++;
        if (time <= balanced_time) return {quota, 0, quota};
    } else {
        int each = divide_up(units, splits);
        if ((long long)each * (longest + cost) - cost <= balanced_time) {
            return {each * longest, 0, longest};
        }
    }
    return {balanced, cost, 1};
}

// The whole of a span as one unit, with no rows if it is not ours.
__device__ Unit read_span(const Rows &rows, int heads, int index) {
    if (index >= rows.span_count) return {};
    Span span = rows.spans[index];
    if (span.path != PATH_DECODE || span.row_count == 0) return {};
    return {0,
            span.first_row * heads,
            span.row_count * heads,
            span.request_slot,
            rows.visible[span.first_row + span.row_count - 1],
            0,
            0,
            0};
}

// Unit `ordinal` of a span whose start and index are those of its first padding and first unit.
__device__ Unit unit_of(const Unit &span, int ordinal, int unit_rows, LineLayout layout) {
    Unit unit = span;
    int end = span.start + (ordinal + 1) * layout.unit_length(span.tiles());
    unit.start = end - span.tiles();
    unit.index += ordinal;
    unit.first_row += ordinal * unit_rows;
    unit.rows = min(span.rows - ordinal * unit_rows, unit_rows);
    unit.first_split = unit.start / layout.quota;
    unit.last_split = (end - 1) / layout.quota;
    return unit;
}

// The unit at `position` of the line, which must lie within these spans.
__device__ Unit find_unit(const Unit *spans, int count, int position, int unit_rows,
                          LineLayout layout) {
    int low = 0;
    for (int high = count; high - low > 1;) {
        int middle = (low + high) / 2;
        (spans[middle].start <= position ? low : high) = middle;
    }
    Unit span = spans[low];
    int ordinal = (position - span.start) / layout.unit_length(span.tiles());
    return unit_of(span, ordinal, unit_rows, layout);
}

struct Survey {
    int units, tiles, longest;
};

__device__ Survey survey_spans(const Rows &rows, const DecodeCall &call) {
    long long tally = 0;
    int longest = 0;
    for (int index = threadIdx.x; index < rows.span_count; index += blockDim.x) {
        Unit span = read_span(rows, call.heads, index);
        int units = divide_up(span.rows, call.schedule.unit_rows());
        tally += LineTally::of(units, units * span.tiles());
        longest = max(longest, span.tiles());
    }
    tally = block_reduce(tally, Add{}, 0ll);
    return {LineTally::units(tally), LineTally::length(tally), block_reduce(longest, Max{}, 0)};
}

// Each thread places one span of every batch, and looks for the first unit of one split.
__global__ void __launch_bounds__(MAX_THREADS) plan_kernel(Rows rows, DecodeCall call) {
    __shared__ Unit batch[MAX_THREADS];
    const Schedule &schedule = call.schedule;
    int thread = threadIdx.x, unit_rows = schedule.unit_rows();
    wait_for_earlier_kernels(); // and let no later kernel start: see plan_decode

    Survey survey = survey_spans(rows, call);
    LineLayout layout = choose_layout(schedule, survey.units, survey.tiles, survey.longest);
    Unit end_of_line = {END_OF_LINE, 0, 0, 0, 0, survey.units, 0, 0};
    if (thread == 0) call.plan.units[survey.units] = end_of_line;
    if (thread < schedule.workers()) call.plan.arrivals[thread * ARRIVAL_STRIDE] = 0;

    int split = min(thread, schedule.splits);
    SplitRange range = {end_of_line, split * layout.quota, (split + 1) * layout.quota, 0};
    long long placed = 0;
    for (int first = 0; first < rows.span_count; first += blockDim.x) {
        Unit span = read_span(rows, call.heads, first + thread);
        int units = divide_up(span.rows, unit_rows), batch_start = LineTally::length(placed);
        long long before =
            running_sum(LineTally::of(units, units * layout.unit_length(span.tiles())), placed);
        span.start = LineTally::length(before);
        span.index = LineTally::units(before);
        batch[thread] = span;
        __syncthreads();
        if (batch_start <= range.begin && range.begin < LineTally::length(placed)) {
            int count = min(rows.span_count - first, (int)blockDim.x);
            range.first = find_unit(batch, count, range.begin, unit_rows, layout);
            int first_token = max(range.begin - range.first.start, 0) * TILE;
            range.first_slot = cache_slot(&call.cache, range.first.request_slot, first_token);
        }
        for (int i = 0; i < units; i++) {
            call.plan.units[span.index + i] = unit_of(span, i, unit_rows, layout);
        }
    }
    if (thread == split) call.plan.ranges[split] = range;
    __threadfence();
}

} // namespace

void plan_decode(CudaDevice *device, const Rows &rows, const DecodeCall &call) {
    int wanted = max(rows.span_count, call.schedule.workers() + 1);
    unsigned threads = min(round_up(wanted, WARP), MAX_THREADS);
    launch(device, "plan_attention", plan_kernel, {1, threads}, rows, call);
}
