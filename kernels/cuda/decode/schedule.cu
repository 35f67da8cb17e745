#include "kernels/cuda/decode/schedule.cuh"

#include "kernels/cuda/ops.cuh"

namespace {

constexpr int ROW_GRAIN = 16; // a warp's rows in a product

int workers_of(const CudaDevice *device) {
    return min(device->info.processors, MAX_WORKERS);
}

int64_t tile_bound(const Rows &rows) {
    return (int64_t)rows.span_count * max(divide_up(rows.max_context, TILE), 1);
}

// Splits of fewer than four would be bound by memory. Larger ones read less, which is worth a few
// idle multiprocessors; but on ragged spans more of their members have no rows.
int choose_blocks_per_split(int row_blocks, bool ragged, int workers) {
    constexpr int smallest = 4, largest_ragged = 6, largest_uniform = 16;
    constexpr double allowed_loss = 0.04;
    int largest = min(ragged ? largest_ragged : largest_uniform, min(row_blocks, workers));
    int chosen = largest;
    double best_rate = 0;
    for (int size = min(smallest, largest); size <= largest; size++) {
        double rate = (double)(workers / size) / divide_up(row_blocks, size);
        if (rate > best_rate * (ragged ? 1 : 1 - allowed_loss)) chosen = size;
        best_rate = max(best_rate, rate);
    }
    return chosen;
}

// A small call is bound by the latency of moving a block's queries and results, so it is spread
// over more blocks of fewer rows.
int choose_block_rows(const Rows &rows, int span_rows, int max_block_rows, int workers) {
    int64_t tiles = tile_bound(rows);
    auto blocks = [&](int block_rows) { return tiles * divide_up(span_rows, block_rows); };
    if (blocks(ROW_GRAIN) <= workers / 2) return ROW_GRAIN;
    int limit = blocks(2 * ROW_GRAIN) <= 2 * workers ? 2 * ROW_GRAIN : max_block_rows;
    return round_up(divide_up(span_rows, divide_up(span_rows, limit)), ROW_GRAIN);
}

DecodePlan carve_plan(Carver &carver, size_t units, size_t partial_rows) {
    DecodePlan plan = {};
    plan.ranges = carver.take<SplitRange>(MAX_WORKERS + 1);
    plan.arrivals = carver.take<unsigned>(MAX_WORKERS * ARRIVAL_STRIDE);
    plan.units = carver.take<Unit>(units + 1);
    plan.scales = carver.take<PartialScale>(partial_rows * PARTIAL_SEGMENTS);
    plan.partials = carver.take<uint4>(partial_rows * ROW_VECTORS);
    return plan;
}

// Each span may end in a unit that is not full.
size_t max_units(int spans, int rows, int heads, int unit_rows) {
    return spans + (size_t)rows * heads / unit_rows;
}

} // namespace

// A block of 80 rows replaces two, but is slower to start and to finish, so its pieces must be
// long. They are often half as long as their bound.
bool suits_wide_blocks(const CudaDevice *device, const AttendLatentArgs &args) {
    constexpr int least_tiles = 48;
    int span_rows = args.shape.heads * args.rows.decode_query_length;
    return span_rows > HOPPER_BLOCK_ROWS && span_rows <= TRANSPOSED_BLOCK_ROWS &&
           args.planner == PLANNER_QUERY_AWARE && args.cache.page_size % TILE == 0 &&
           tile_bound(args.rows) >=
               (int64_t)least_tiles * max(workers_of(device), args.rows.span_count);
}

Schedule choose_schedule(const CudaDevice *device, const AttendLatentArgs &args,
                         int max_block_rows) {
    int workers = workers_of(device), heads = args.shape.heads;
    int span_rows = heads * args.rows.decode_query_length;
    Schedule schedule = {};
    schedule.passes = 1;
    if (args.planner == PLANNER_STALE && span_rows > max(heads, max_block_rows)) {
        // The splits of a single query token. Those left without a tile help the others.
        int token_blocks = min(divide_up(heads, max_block_rows), workers);
        schedule.splits = (int)min((int64_t)workers / token_blocks, tile_bound(args.rows));
        schedule.block_rows = max_block_rows;
        schedule.blocks_per_split =
            min(workers / schedule.splits, divide_up(span_rows, max_block_rows));
        schedule.passes = divide_up(span_rows, schedule.pass_rows());
    } else {
        schedule.block_rows = choose_block_rows(args.rows, span_rows, max_block_rows, workers);
        bool ragged = args.rows.count < args.rows.span_count * args.rows.decode_query_length;
        schedule.blocks_per_split =
            choose_blocks_per_split(divide_up(span_rows, schedule.block_rows), ragged, workers);
        schedule.splits = workers / schedule.blocks_per_split;
    }
    schedule.split_cost = max(schedule.block_rows / ROW_GRAIN, 2);
    return schedule;
}

bool prepare_call(CudaDevice *device, const AttendLatentArgs &args, const Schedule &schedule,
                  DecodeCall *call) {
    const Scratch &scratch = device->scratch[SCRATCH_DECODE];
    int heads = args.shape.heads;
    Carver carver = {scratch.data};
    size_t units = max_units(args.rows.span_count, args.rows.count, heads, schedule.unit_rows());
    DecodePlan plan = carve_plan(carver, units, (size_t)2 * schedule.splits * schedule.unit_rows());
    if (carver.used > scratch.bytes) {
        device_fail(device, "decode attention needs %zu bytes of scratch memory; %zu are reserved",
                    carver.used, scratch.bytes);
        return false;
    }
    const EntryFormat &format = args.cache.format;
    float cache_scale = format.encoding == CACHE_FP8 ? format.scale : 1;
    *call = {.query = (const bf16 *)args.query,
             .output = (bf16 *)args.output,
             .lse = args.lse,
             .visible = args.rows.visible,
             .cache = args.cache,
             .heads = heads,
             .scale_log2 = args.scale * cache_scale * LOG2_E,
             .value_scale = cache_scale,
             .schedule = schedule,
             .plan = plan};
    return true;
}

size_t decode_scratch_bytes(const CudaDevice *device, const DeviceLimits *limits) {
    const MlaShape &shape = limits->shape;
    if (device->info.dtype != DTYPE_BF16 || shape.latent != LATENT || shape.rope != ROPE) return 0;
    // Under the stale planner a block holds up to a block's rows of partial results for each token.
    int query_length = max(min(limits->decode_rows, (int)MAX_QUERY_LENGTH), 1);
    int worker_rows =
        round_up(query_length * min(shape.heads, HOPPER_BLOCK_ROWS), HOPPER_BLOCK_ROWS);
    worker_rows = max(worker_rows, TRANSPOSED_BLOCK_ROWS);
    Carver carver;
    int rows = max(limits->rows, limits->decode_rows);
    carve_plan(carver, max_units(limits->spans, rows, shape.heads, ROW_GRAIN),
               2 * workers_of(device) * worker_rows);
    return carver.used;
}
