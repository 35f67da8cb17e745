// Reads step times that were measured on an engine.
#include "analysis/advise/calibration.h"

#include "base/io/cells.h"
#include "base/io/source.h"

#include <math.h>

enum { MAX_ENGINE_BATCH = 4096, MAX_ENGINE_DRAFTS = 32, MAX_ENGINE_CONTEXT = 1 << 24 };
#define MAX_STEP_US 1e8
#define NS_PER_US 1e3
#define NS_PER_MS 1e6
// A stream whose chunks hold more tokens than this, on average, comes from speculation.
#define MAX_PLAIN_TOKENS_PER_CHUNK 1.1

#define COLUMNS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define BATCH_COLUMNS COLUMNS("batch_size", "batch")
#define DRAFT_COLUMNS COLUMNS("draft_length", "K", "num_speculative_tokens")
#define CONTEXT_COLUMNS COLUMNS("context")

typedef struct {
    const json_t *record;
    char delimiter;
} StepRecord;

// The first of the columns that the record has; without a value if it has none.
static CsvCell cell_of(StepRecord row, const char *const *names) {
    for (const char *const *name = names; *name; name++) {
        const json_t *value = column_value(row.record, *name);
        if (value) return (CsvCell){.name = *name, .value = value, .delimiter = row.delimiter};
    }
    return (CsvCell){.name = names[0]};
}

static bool has(StepRecord row, const char *name) {
    return column_value(row.record, name) != NULL;
}

static bool read_count(StepRecord row, const char *const *names, int *count, Error *err) {
    CsvCell cell = cell_of(row, names);
    return cell_count(&cell, count, err);
}

static bool read_us(StepRecord row, const char *name, double unit_ns, double *us, Error *err) {
    CsvCell cell = cell_of(row, COLUMNS(name));
    int64_t ns;
    *us = cell_time(&cell, unit_ns, &ns, err) ? (double)ns / NS_PER_US : NAN;
    return (*us > 0 && *us <= MAX_STEP_US) ||
           error_input(err, "%s must be a time above 0 and of at most %g s", name,
                       MAX_STEP_US / 1e6);
}

// NAN where it is absent or no number, as "inf" is.
static double number_in(StepRecord row, const char *name) {
    CsvCell cell = cell_of(row, COLUMNS(name));
    int64_t thousandths;
    return cell_time(&cell, 1e3, &thousandths, &(Error){0}) ? (double)thousandths / 1e3 : NAN;
}

static int rounded(double value, int limit) {
    return value >= 0 ? (int)lround(fmin(value, limit + 1)) : -1;
}

static bool read_table_row(StepRecord row, EngineStep *step, Error *err) {
    bool in_us = has(row, "step_us");
    if (in_us && has(row, "step_ms")) return error_input(err, "give step_ms or step_us, not both");
    return read_count(row, BATCH_COLUMNS, &step->batch_size, err) &&
           read_count(row, DRAFT_COLUMNS, &step->draft_length, err) &&
           (!cell_of(row, CONTEXT_COLUMNS).value ||
            read_count(row, CONTEXT_COLUMNS, &step->context, err)) &&
           read_us(row, in_us ? "step_us" : "step_ms", in_us ? NS_PER_US : NS_PER_MS,
                   &step->step_us, err);
}

// By Little's law, unless the client kept a fixed number of requests busy and the server took them.
static double bench_batch(StepRecord row) {
    double decoding = number_in(row, "output_throughput") * number_in(row, "mean_tpot_ms") / 1e3;
    double sent = fmin(number_in(row, "max_concurrency"), number_in(row, "completed"));
    bool paced = isfinite(number_in(row, "request_rate"));
    return paced || decoding < sent / 2 ? fmax(decoding, 1) : sent;
}

static bool read_bench_draft_length(StepRecord row, int *length, Error *err) {
    if (cell_of(row, DRAFT_COLUMNS).value) return read_count(row, DRAFT_COLUMNS, length, err);
    double drafts = number_in(row, "spec_decode_num_drafts");
    *length = drafts > 0
                  ? rounded(number_in(row, "spec_decode_draft_tokens") / drafts, MAX_ENGINE_DRAFTS)
                  : 0;
    double tokens_per_chunk = number_in(row, "mean_itl_ms") / number_in(row, "mean_tpot_ms");
    return *length != 0 || !(tokens_per_chunk > MAX_PLAIN_TOKENS_PER_CHUNK) ||
           error_input(err,
                       "a step gave %.1f tokens, but the result does not say how many were "
                       "drafted; run 'vllm bench serve' with --metadata draft_length=K",
                       tokens_per_chunk);
}

// The server sends a chunk for each step. The median gap leaves out the steps with a prefill.
static bool read_bench_result(StepRecord row, EngineStep *step, Error *err) {
    double requests = number_in(row, "completed");
    if (!(requests > 0)) return error_input(err, "the benchmark completed no request");
    double context =
        (number_in(row, "total_input_tokens") + number_in(row, "total_output_tokens") / 2) /
        requests;
    step->context = max_int(rounded(context, MAX_ENGINE_CONTEXT), 0);
    step->batch_size = rounded(bench_batch(row), MAX_ENGINE_BATCH);
    return read_bench_draft_length(row, &step->draft_length, err) &&
           read_us(row, "median_itl_ms", NS_PER_MS, &step->step_us, err);
}

static bool has_step_time(const json_t *record) {
    StepRecord row = {record, 0};
    return has(row, "step_ms") || has(row, "step_us") || has(row, "median_itl_ms");
}

static bool read_step(StepRecord row, EngineStep *step, Error *err) {
    if (has(row, "avg_latency")) {
        return error_input(err, "a result of 'vllm bench latency' states neither batch size nor "
                                "lengths; use 'vllm bench serve --save-result'");
    }
    if (!has_step_time(row.record))
        return error_input(err, "no step time: expected step_ms, step_us or median_itl_ms");
    bool from_bench = has(row, "median_itl_ms") && !has(row, "step_ms") && !has(row, "step_us");
    if (!(from_bench ? read_bench_result : read_table_row)(row, step, err)) return false;
    if (step->batch_size < 1 || step->batch_size > MAX_ENGINE_BATCH)
        return error_input(err, "the batch size must be from 1 to %d", MAX_ENGINE_BATCH);
    if (step->draft_length < 0 || step->draft_length > MAX_ENGINE_DRAFTS)
        return error_input(err, "the draft length must be from 0 to %d", MAX_ENGINE_DRAFTS);
    return step->context <= MAX_ENGINE_CONTEXT ||
           error_input(err, "the context must be at most %d", MAX_ENGINE_CONTEXT);
}

static bool add_step(Calibration *calibration, StepRecord row, Error *err) {
    EngineStep step = {0};
    if (calibration->count == MAX_ENGINE_STEPS)
        return error_input(err, "more than the limit of %d steps", MAX_ENGINE_STEPS);
    if (!read_step(row, &step, err)) return false;
    calibration->steps =
        grow(calibration->steps, &calibration->capacity, calibration->count + 1, sizeof step);
    calibration->steps[calibration->count++] = step;
    return true;
}

bool calibration_read(Calibration *calibration, const char *path, Error *err) {
    Source source;
    size_t before = calibration->count;
    bool ok = source_open(&source, path, has_step_time, false, err);
    if (!ok && source.kind == SOURCE_CSV && source.reader.line && !source.reader.failed) {
        error_set(err, err->kind, "%s, which are batch_size, draft_length, step_ms and context",
                  err->message);
    }
    for (json_t *record; ok && source_next(&source, &record, err); json_decref(record)) {
        ok = add_step(calibration, (StepRecord){record, source.csv.delimiter}, err) ||
             reader_blame(&source.reader, err);
    }
    ok = ok && !source.reader.failed &&
         (calibration->count > before || error_input(err, "%s: holds no step time", path));
    source_close(&source);
    return ok;
}
