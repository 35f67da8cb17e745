#include "analysis/report/report_columns.h"

#include "analysis/report/caveats.h"

#include <math.h>

bool any_has(const json_t *rows, const char *figure, double above) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (json_real_or(json_array_get(rows, i), figure, NAN) > above) return true;
    }
    return false;
}

static bool any_is_lossy(const json_t *rows) {
    return any_has(rows, "lenient_share", -1);
}

static bool any_took_the_prefill_path(const json_t *rows) {
    return any_has(rows, "prefill_rows", 0);
}

static bool any_waited(const json_t *rows) {
    return any_has(rows, "host_wait_us", 0);
}

bool any_row(const json_t *rows, bool (*holds)(const json_t *row)) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (holds(json_array_get(rows, i))) return true;
    }
    return false;
}

static bool any_has_arrivals(const json_t *rows) {
    return any_row(rows, row_has_arrivals);
}

static bool any_skips_drafts(const json_t *rows) {
    return any_row(rows, row_skips_drafts);
}

#define FIGURE(name, title, factor, places, ...)                                                   \
    { .figure = #name, .heading = (title), .scale = (factor), .decimals = (places), __VA_ARGS__ }

static const Shown acceptance_columns[] = {
    FIGURE(num_drafts, "drafts", 1, 0),
    FIGURE(acceptance_length, "acceptance length", 1, 3, .with_interval = true),
    FIGURE(tokens_per_round, "tokens per round", 1, 3, .with_interval = true,
           .is_shown = any_skips_drafts),
    FIGURE(oracle_acceptance_length, "oracle", 1, 3),
    FIGURE(oracle_draft_tokens_per_round, "oracle drafts", 1, 2),
    FIGURE(lenient_share, "lenient tokens", 100, 1, .suffix = "%"),
    FIGURE(logprob_per_token, "log p/token", 1, 3, .is_shown = any_is_lossy),
};

static const Shown speed_columns[] = {
    FIGURE(round_us, "round ms", 1e-3, 3, .with_interval = true),
    FIGURE(draft_us, "draft", 1e-3, 3),
    FIGURE(verify_us, "verify", 1e-3, 3),
    FIGURE(accept_us, "accept", 1e-3, 3),
    FIGURE(catch_up_us, "catch-up", 1e-3, 3),
    FIGURE(host_wait_us, "host wait", 1e-3, 3, .is_shown = any_waited),
    FIGURE(mixed_step_us, "mixed step ms", 1e-3, 3),
    FIGURE(decode_tokens_per_s, "tokens/s", 1, 0),
    FIGURE(speedup, "speed-up", 1, 2, .with_interval = true),
    FIGURE(estimated_full_round_us, "estimated full-depth ms", 1e-3, 2),
};

static const Shown load_columns[] = {
    FIGURE(mean_batch, "mean batch", 1, 1),
    FIGURE(mean_context, "mean context", 1, 0),
    FIGURE(prefix_hit_rate, "prefix hits", 100, 1, .suffix = "%"),
    FIGURE(preemptions, "preemptions", 1, 0),
    FIGURE(wasted_row_share, "wasted rows", 100, 1, .suffix = "%"),
    FIGURE(decode_rows, "decode-path rows", 1, 0, .is_shown = any_took_the_prefill_path),
    FIGURE(prefill_rows, "prefill-path rows", 1, 0, .is_shown = any_took_the_prefill_path),
    FIGURE(experts_touched, "experts", 1, 1),
    FIGURE(floor_ratio, "over floor", 1, 2, .suffix = "x"),
    FIGURE(cache_bytes_per_token, "cache B/token", 1, 0),
    FIGURE(tokens_that_fit, "tokens that fit", 1, 0),
};

static const Shown request_columns[] = {
    FIGURE(ttft_p50_ms, "TTFT ms p50", 1, 2, .is_shown = any_has_arrivals),
    FIGURE(ttft_p90_ms, "TTFT p90", 1, 2, .is_shown = any_has_arrivals),
    FIGURE(ttft_p99_ms, "TTFT p99", 1, 2, .is_shown = any_has_arrivals),
    FIGURE(tpot_p50_ms, "TPOT ms p50", 1, 3, .is_shown = any_has_arrivals),
    FIGURE(tpot_p90_ms, "TPOT p90", 1, 3, .is_shown = any_has_arrivals),
    FIGURE(tpot_p99_ms, "TPOT p99", 1, 3, .is_shown = any_has_arrivals),
};

static const Shown category_speed_columns[] = {
    FIGURE(request_tokens_per_s, "tokens/s per request", 1, 0),
    FIGURE(speedup, "speed-up", 1, 2, .with_interval = true),
};

static const Shown bench_columns[] = {
    FIGURE(median_us, "median us", 1, 1, .with_interval = true),
    FIGURE(spread, "spread", 100, 1, .suffix = "%"),
    FIGURE(gb_per_s, "GB/s", 1, 0),
    FIGURE(tflop_per_s, "TFLOP/s", 1, 1),
    FIGURE(roofline_share, "of roofline", 100, 0, .suffix = "%"),
    FIGURE(planner_us, "planner us", 1, 1),
    FIGURE(relative_error, "error x 1000", 1e3, 2),
};

static const Shown kernel_columns[] = {
    FIGURE(count, "launches", 1, 0),       FIGURE(median_us, "median us", 1, 1),
    FIGURE(p90_us, "p90 us", 1, 1),        FIGURE(p99_us, "p99 us", 1, 1),
    FIGURE(total_us, "total ms", 1e-3, 3),
};

const Section kernel_section = {
    .columns = kernel_columns, .count = COUNT_OF(kernel_columns), .timed = true};

static const Section sections[] = {
    {acceptance_columns, COUNT_OF(acceptance_columns), .by_position = true},
    {load_columns, COUNT_OF(load_columns), .by_position = false},
    {request_columns, COUNT_OF(request_columns), .timed = true},
    {speed_columns, COUNT_OF(speed_columns), .timed = true},
    {category_speed_columns, COUNT_OF(category_speed_columns), .timed = true},
    {bench_columns, COUNT_OF(bench_columns), .timed = true},
};

const Section *section_at(size_t index) {
    return index < COUNT_OF(sections) ? &sections[index] : NULL;
}
