#include "tests/support/jobs.h"

#include "base/text.h"
#include "sim/spec/drafters/folder.h"
#include "tests/support/gpu.h"

#include <math.h>

// They stay reachable from here, so the leak check passes over them but not over the engine's own.
enum { MAX_KEPT = 512 };
static void *volatile kept[MAX_KEPT];

static void *keep(size_t size) {
    static int count;
    cr_assert_lt(count, MAX_KEPT);
    return kept[count++] = allocate(1, size);
}

Stage *stage_open(DeviceKind kind, const char *model, ModelOptions options) {
    Error err = {0};
    if (kind == DEVICE_CUDA) need_gpu();
    Stage *stage = keep(sizeof *stage);
    Device *device = NULL;
    options.tensor_parallel = max_int(options.tensor_parallel, 1);
    assert_ok(device_open(&device, kind, 0, DTYPE_FP32, &err), err);
    assert_ok(model_open(&stage->model, device, model, &options, &err), err);
    stage->job = (Job){.target = &stage->model,
                       .traces = &stage->traces,
                       .engine = {.batch_size = 16,
                                  .page_size = 64,
                                  .prefill_chunk = 2048,
                                  .cuda_graph = true,
                                  .temperature = NAN,
                                  .top_p = NAN,
                                  .top_k = -1,
                                  .trace_arrivals = true},
                       .spec = {.draft_length = 3,
                                .ngram_min = 1,
                                .ngram_max = 3,
                                .typical_threshold = 0.09,
                                .typical_alpha = 0.3,
                                .relaxed_top_k = 10,
                                .relaxed_delta = 0.6}};
    return stage;
}

Stage *stage_bundled(DeviceKind kind, int traces, int output_tokens) {
    Stage *stage = stage_open(kind, BUNDLED_MODEL, (ModelOptions){0});
    Error err = {0};
    assert_ok(
        traces_load(&stage->traces, BUNDLED_TRACES, &(TraceFilter){.max_traces = traces}, &err),
        err);
    for (int i = 0; output_tokens && i < traces; i++) {
        Trace *trace = &stage->traces.items[i];
        trace->length = min_int(trace->length, trace->prompt_length + output_tokens);
    }
    return stage;
}

void stage_add_drafter(Stage *stage, const char *folder) {
    Error err = {0};
    assert_ok(draft_folder_open(&stage->draft_model, folder, &stage->job.spec, &stage->model, &err),
              err);
    stage->job.draft_model = &stage->draft_model;
}

Trace *stage_add_trace(Stage *stage, const int32_t *tokens, int prompt_length, int length) {
    TraceSet *traces = &stage->traces;
    traces->items = grow(traces->items, &traces->capacity, traces->count + 1, sizeof(Trace));
    Trace *trace = &traces->items[traces->count++];
    *trace = (Trace){.id = string_format("trace-%zu", traces->count),
                     .category = string_copy(""),
                     .tokens = tokens ? duplicate(tokens, length * sizeof *tokens) : NULL,
                     .prompt_length = prompt_length,
                     .length = length,
                     .temperature = NAN,
                     .top_p = NAN,
                     .arrival_s = NAN,
                     .line = traces->count};
    return trace;
}

bool job_fill_record(const Job *job, Record *record, Error *err) {
    record_init(record);
    if (job->engine.mode != MODE_SCAN) return engine_run(job, record, err);
    Scan *scan = NULL;
    if (!scan_run(job, &scan, err)) return false;
    scan_count(scan, job->spec.draft_length, record);
    scan_free(scan);
    return true;
}

const Record *job_record(const Job *job) {
    Record *record = keep(sizeof *record);
    Error err = {0};
    assert_ok(job_fill_record(job, record, &err), err);
    return record;
}

const char *job_refusal(const Job *job) {
    Error *err = keep(sizeof *err);
    MemoryPlan memory;
    cr_assert_not(job_check(job, &memory, err), "the job was not refused");
    cr_assert_eq(err->kind, ERROR_INPUT);
    return err->message;
}

size_t rows_in(const Record *record, const char *table) {
    const Table *found = record_table(record, table);
    cr_assert_not_null(found, "no table %s", table);
    return found->rows;
}

static const Column *column_in(const Record *record, const char *table, const char *name) {
    const Column *column = table_column(record_table(record, table), name);
    cr_assert_not_null(column, "no column %s.%s", table, name);
    return column;
}

const int32_t *ints_in(const Record *record, const char *table, const char *column) {
    cr_assert_eq(column_in(record, table, column)->type, COLUMN_INT);
    return column_in(record, table, column)->ints;
}

const double *reals_in(const Record *record, const char *table, const char *column) {
    cr_assert_eq(column_in(record, table, column)->type, COLUMN_REAL);
    return column_in(record, table, column)->reals;
}

double sum_in(const Record *record, const char *table, const char *name) {
    const Column *column = column_in(record, table, name);
    double sum = 0;
    for (size_t i = 0, rows = rows_in(record, table); i < rows; i++) {
        sum += column->type == COLUMN_INT ? column->ints[i] : column->reals[i];
    }
    return sum;
}

double acceptance_length_in(const Record *record) {
    return 1 +
           sum_in(record, "traces", "num_accepted_tokens") / sum_in(record, "traces", "num_drafts");
}

// A sum, so that the rounds' order does not matter.
static uint64_t hash_rounds(const Record *record) {
    const int32_t *columns[] = {
        ints_in(record, "rounds", "trace"), ints_in(record, "rounds", "position"),
        ints_in(record, "rounds", "drafted"), ints_in(record, "rounds", "accepted")};
    uint64_t sum = 0;
    for (size_t i = 0, rows = rows_in(record, "rounds"); i < rows; i++) {
        int32_t round[] = {columns[0][i], columns[1][i], columns[2][i], columns[3][i]};
        sum += hash_bytes(round, sizeof round);
    }
    return sum;
}

bool same_rounds(const Record *a, const Record *b) {
    cr_assert_gt(rows_in(a, "rounds"), 0);
    return hash_rounds(a) == hash_rounds(b);
}
