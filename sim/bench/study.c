#include "sim/bench/study.h"

#include "base/clock.h"
#include "sim/bench/check.h"
#include "sim/bench/settings.h"
#include "sim/bench/timing.h"

#include <math.h>
#include <unistd.h>

// A heavy cell drives the card to its power limit, which would slow the next one.
#define REST_PER_BUSY_SECOND 5
#define LONGEST_REST_SECONDS 0.15

typedef struct {
    double time_us;
} SampleRow;

static const Field sample_fields[] = {FIELD(SampleRow, time_us, "us")};
static const Schema sample_schema = {"samples", sample_fields, COUNT_OF(sample_fields)};

static Cell cell_of(const Point *point) {
    BenchSettings settings;
    settings_fill(&bench_settings, point->settings, &settings);
    Cell cell = settings.cell;
    if (cell.key_heads || cell.attention == ATTENTION_MHA) cell.indexer.top_k = 0; // no latents
    return cell;
}

static void explain_merged(BenchState *state, const Cell *cell) {
    if (cell->attention != ATTENTION_MERGED || cell->scope != SCOPE_KERNEL) return;
    if (state->merged_explained || !state->resources.notify) return;
    state->merged_explained = true;
    state->resources.notify("note: attention = merged runs the same kernel as absorbed; "
                            "scope = block times the projections, in which they differ");
}

static const char *contradiction_in(const Cell *cell) {
    if (cell->context < cell->q_len)
        return "context includes the query tokens, so it cannot be less than q_len";
    if (cell->indexer.top_k && cell->scope == SCOPE_BLOCK && cell->indexer.width < cell->shape.rope)
        return "index_head_dim cannot be less than qk_rope_head_dim";
    if (!cell->key_heads) return NULL;
    if (cell->shape.heads % cell->key_heads) return "num_key_value_heads must divide heads";
    return cell->cache_dtype == CACHE_DTYPE_FP8_DS_MLA ? "cache_dtype = fp8_ds_mla needs MLA"
                                                       : NULL;
}

static bool resolve(void *context, Point *point, Error *err) {
    BenchState *state = context;
    Cell cell = cell_of(point);
    if (cell.shape.rope % 2) return error_input(err, "qk_rope_head_dim must be even");
    if (cell.head_size % 2) return error_input(err, "head_dim must be even");
    point->kind = "bench";
    point->skipped = contradiction_in(&cell);
    if (!point->skipped)
        point->skipped = resources_choose_device(&state->resources, point->settings);
    if (point->skipped) return true;
    explain_merged(state, &cell);
    if (!resources_open_device(&state->resources, point->settings, err)) return false;
    provenance_add_device(point->provenance, device_info(state->resources.device));
    return true;
}

static bool check(void *context, const Point *point, MemoryPlan *memory, Error *err) {
    Resources *resources = &((BenchState *)context)->resources;
    Cell cell = cell_of(point);
    return resources_open_device(resources, point->settings, err) &&
           fixture_plan(&cell, resources->device, memory, err);
}

static void note_busy(BenchState *state, double since) {
    if (device_info(state->resources.device)->kind == DEVICE_CPU) return;
    double now = clock_seconds();
    double rest = fmin(REST_PER_BUSY_SECOND * (now - since), LONGEST_REST_SECONDS);
    state->rested_at = fmax(state->rested_at, now + rest);
}

static void rest(const BenchState *state) {
    double seconds = state->rested_at - clock_seconds();
    if (seconds > 0) usleep((useconds_t)(seconds * MICROSECONDS_PER_SECOND));
}

// Zeros on the CPU, where a cell's data stays in the caches and so has no roofline.
static Ceilings gpu_ceilings(BenchState *state) {
    Device *device = state->resources.device;
    if (device_info(device)->kind == DEVICE_CPU) return (Ceilings){0};
    double start = clock_seconds();
    Ceilings ceilings = device_ceilings(device); // measured once
    note_busy(state, start);
    return ceilings;
}

static void put_timing(Record *record, const Timing *timing) {
    Table *samples = record_add_table(record, &sample_schema);
    for (int i = 0; i < CELL_SAMPLES; i++) {
        table_append(samples, &sample_schema, &(SampleRow){timing->call_us[i]});
    }
    json_put_real(record->facts, "median_us", timing->median_us);
    json_put_real(record->facts, "min_us", timing->min_us);
    json_put_real(record->facts, "max_us", timing->max_us);
    json_put_real(record->facts, "spread", (timing->max_us - timing->min_us) / timing->median_us);
}

static void put_rates(json_t *facts, const CellWork *work, Ceilings ceilings, double median_us) {
    double seconds = median_us / MICROSECONDS_PER_SECOND;
    json_put_real(facts, "bytes", work->bytes);
    json_put_real(facts, "flops", work->flops);
    json_put_real(facts, "gb_per_s", work->bytes / seconds / 1e9);
    json_put_real(facts, "tflop_per_s", work->flops / seconds / 1e12);
    if (ceilings.bytes_per_second == 0) return;
    double fastest =
        fmax(work->bytes / ceilings.bytes_per_second, work->flops / ceilings.flops_per_second);
    json_put_real(facts, "bandwidth_bytes_per_s", ceilings.bytes_per_second);
    json_put_real(facts, "flops_per_s", ceilings.flops_per_second);
    json_put_real(facts, "roofline_share", fastest / seconds);
}

static void put_layout(json_t *facts, const Fixture *fixture) {
    int prefill_rows = fixture->requests.rows_by_route[ROUTE_EXPANDED];
    json_put_int(facts, "calls_per_sample", fixture->layers);
    json_put_int(facts, "cache_bytes_per_token", (int64_t)fixture->work.cache_bytes_per_token);
    json_put_int(facts, "decode_rows", fixture->requests.rows - prefill_rows);
    json_put_int(facts, "prefill_rows", prefill_rows);
}

static bool measure(BenchState *state, const Fixture *fixture, Ceilings ceilings, Record *record,
                    Error *err) {
    Device *device = state->resources.device;
    rest(state);
    double start = clock_seconds(), error = NAN;
    Timing timing = time_attention(fixture);
    note_busy(state, start);
    if (!device_check(device, err) || !check_results(fixture, &error, err)) return false;
    put_timing(record, &timing);
    put_rates(record->facts, &fixture->work, ceilings, timing.median_us);
    put_layout(record->facts, fixture);
    json_put_real(record->facts, "relative_error", error);
    if (device_info(device)->kind == DEVICE_CUDA && fixture->requests.rows_by_route[ROUTE_LATENT]) {
        json_put_real(record->facts, "planner_us", time_planner(fixture).median_us);
    }
    return device_check(device, err);
}

static bool compute(void *context, const Batch *batch, Error *err) {
    BenchState *state = context;
    const Point *point = batch->points[0]; // a cell is its own family
    if (!resources_open_device(&state->resources, point->settings, err)) return false;
    Device *device = state->resources.device;
    Ceilings ceilings = gpu_ceilings(state);
    Cell cell = cell_of(point);
    Fixture fixture;
    Record record;
    record_init(&record);
    bool ok = fixture_open(&fixture, &cell, device, err) &&
              measure(state, &fixture, ceilings, &record, err);
    fixture_close(&fixture);
    if (!ok) resources_release_device(&state->resources);
    ok = ok && batch->deliver(batch->context, 0, &record, err);
    record_free(&record);
    return ok;
}

Study bench_study(BenchState *state) {
    return (Study){&bench_settings, state, resolve, check, compute};
}
