// The part of a run's summary that is about steps and time.
#include "analysis/stats/summary.h"

#include "base/clock.h"
#include "base/text.h"

#include <math.h>
#include <stdio.h>

// The steps of one kind, or of two.
typedef struct {
    const Table *table;
    size_t *rows, count;
} Steps;

static Steps steps_of_kind(const Table *table, const char *kind, const char *or_kind) {
    char **kinds = table_texts(table, "kind");
    Steps steps = {.table = table, .rows = NEW(size_t, table->rows)};
    for (size_t row = 0; kinds && row < table->rows; row++) {
        if (string_equals(kinds[row], kind) || (or_kind && string_equals(kinds[row], or_kind)))
            steps.rows[steps.count++] = row;
    }
    return steps;
}

// NAN if any step lacks the value.
static double total(const Steps *steps, const char *name) {
    const Column *column = table_column(steps->table, name);
    double sum = 0;
    for (size_t i = 0; i < steps->count; i++) sum += column_number(column, steps->rows[i]);
    return sum;
}

static double mean(const Steps *steps, const char *name) {
    return total(steps, name) / (double)steps->count;
}

static double quantile(const Steps *steps, const char *name, double share) {
    const Column *column = table_column(steps->table, name);
    Sample sample = {0};
    for (size_t i = 0; i < steps->count; i++) {
        sample_add(&sample, column_number(column, steps->rows[i]));
    }
    double value = sample_quantile(&sample, share);
    sample_free(&sample);
    return value;
}

static void put_count(json_t *summary, const char *name, double count) {
    if (isfinite(count)) json_put_int(summary, name, (int64_t)count);
}

static void put_load(const Steps *decode, const Steps *with_rounds, json_t *summary) {
    static const char *const row_kinds[] = {"rows", "padding_rows", "filler_rows", "decode_rows",
                                            "prefill_rows"};
    put_count(summary, "decode_steps", (double)decode->count);
    put_figure(summary, "mean_batch", mean(with_rounds, "requests"));
    put_count(summary, "max_batch", quantile(with_rounds, "requests", 1));
    put_figure(summary, "mean_context",
               total(with_rounds, "context_tokens") / total(with_rounds, "requests"));
    for (size_t i = 0; i < COUNT_OF(row_kinds); i++) {
        put_count(summary, row_kinds[i], total(decode, row_kinds[i]));
    }
    put_figure(summary, "wasted_row_share",
               (total(decode, "padding_rows") + total(decode, "filler_rows")) /
                   total(decode, "rows"));
    double experts = mean(decode, "experts_touched");
    if (experts > 0) put_figure(summary, "experts_touched", experts);
}

static void put_rounds(const Record *record, const Steps *decode, json_t *summary) {
    static const char *const phases[] = {"draft_us", "verify_us", "accept_us", "catch_up_us",
                                         "host_wait_us"};
    double round_us = mean(decode, "total_us");
    put_figure(summary, "round_us", round_us);
    put_figure(summary, "round_p50_us", quantile(decode, "total_us", 0.5));
    put_figure(summary, "round_p90_us", quantile(decode, "total_us", 0.9));
    put_figure(summary, "round_p99_us", quantile(decode, "total_us", 0.99));
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        put_figure(summary, phases[i], mean(decode, phases[i]));
    }
    double us_per_byte =
        MICROSECONDS_PER_SECOND / json_real_or(record->facts, "bandwidth_bytes_per_s", NAN);
    double floor_us = mean(decode, "floor_bytes") * us_per_byte;
    double draft_floor_us = mean(decode, "draft_floor_bytes") * us_per_byte;
    if (draft_floor_us > 0)
        put_figure(summary, "draft_floor_ratio", mean(decode, "draft_us") / draft_floor_us);
    put_figure(summary, "floor_us", floor_us);
    if (isfinite(floor_us)) put_figure(summary, "floor_ratio", round_us / floor_us);
}

static void put_rates(const Record *record, const Steps *decode, const Steps *prefill,
                      const Steps *mixed, json_t *summary) {
    double decode_s = total(decode, "total_us") / MICROSECONDS_PER_SECOND;
    double prefill_s = total(prefill, "total_us") / MICROSECONDS_PER_SECOND;
    double tokens = total(decode, "tokens");
    put_figure(summary, "decode_tokens_per_s", tokens / decode_s);
    put_figure(summary, "tokens_per_s",
               (tokens + total(prefill, "tokens") + total(mixed, "tokens")) /
                   (decode_s + prefill_s + total(mixed, "total_us") / MICROSECONDS_PER_SECOND));
    if (mixed->count) put_count(summary, "mixed_steps", (double)mixed->count);
    put_figure(summary, "mixed_step_us", mean(mixed, "total_us"));
    put_figure(summary, "prefill_tokens_per_s",
               (total(prefill, "decode_rows") + total(prefill, "prefill_rows")) / prefill_s);
    put_figure(summary, "prefill_flops_share",
               total(prefill, "prefill_flops") / prefill_s /
                   json_real_or(record->facts, "flops_per_s", NAN));
}

// Only verification grows with the target's depth. Its head errs high, and dense layers low.
static void put_full_depth_estimate(const Record *record, json_t *summary) {
    double scale = json_real_or(record->facts, "full_layers", NAN) /
                   json_real_or(record->facts, "layers", NAN);
    if (!(scale > 1)) return;
    double round_us = json_real_or(summary, "round_us", NAN);
    double full_us = round_us + (scale - 1) * json_real_or(summary, "verify_us", NAN);
    put_figure(summary, "estimated_full_round_us", full_us);
    put_figure(summary, "estimated_full_decode_tokens_per_s",
               json_real_or(summary, "decode_tokens_per_s", NAN) * round_us / full_us);
}

static void put_percentiles(json_t *summary, const char *prefix, Sample *milliseconds) {
    static const int percents[] = {50, 90, 99};
    char name[32];
    snprintf(name, sizeof name, "%s_mean_ms", prefix);
    put_figure(summary, name, sample_mean(milliseconds));
    for (size_t i = 0; i < COUNT_OF(percents); i++) {
        snprintf(name, sizeof name, "%s_p%d_ms", prefix, percents[i]);
        put_figure(summary, name, sample_quantile(milliseconds, percents[i] / 100.0));
    }
}

static void put_request_latencies(const Table *traces, json_t *summary) {
    const Column *arrival = table_column(traces, "arrival_s");
    const Column *first_token = table_column(traces, "first_token_s");
    const Column *finish = table_column(traces, "finish_s");
    const Column *output = table_column(traces, "output_tokens");
    Sample ttft = {0}, tpot = {0};

    for (size_t i = 0; i < traces->rows; i++) {
        double first_s = column_number(first_token, i), later_tokens = column_number(output, i) - 1;
        sample_add(&ttft, 1e3 * (first_s - column_number(arrival, i)));
        if (later_tokens > 0) {
            sample_add(&tpot, 1e3 * (column_number(finish, i) - first_s) / later_tokens);
        }
    }

    put_percentiles(summary, "ttft", &ttft);
    put_percentiles(summary, "tpot", &tpot);
    sample_free(&ttft);
    sample_free(&tpot);
}

void summarise_timing(const Record *record, json_t *summary) {
    const Table *steps = record_table(record, "steps"), *traces = record_table(record, "traces");
    if (!steps || steps->rows == 0) return;
    Steps decode = steps_of_kind(steps, "decode", NULL),
          prefill = steps_of_kind(steps, "prefill", NULL);
    Steps mixed = steps_of_kind(steps, "mixed", NULL),
          with_rounds = steps_of_kind(steps, "decode", "mixed");
    put_load(&decode, &with_rounds, summary);
    put_rounds(record, &decode, summary);
    put_rates(record, &decode, &prefill, &mixed, summary);
    put_full_depth_estimate(record, summary);
    if (traces) put_request_latencies(traces, summary);
    free(decode.rows);
    free(prefill.rows);
    free(mixed.rows);
    free(with_rounds.rows);
}
