#include "analysis/stats/metrics.h"

#include "base/text.h"

#include <math.h>
#include <stdio.h>

#define COUNTED(metric_name, metric_label, metric_unit)                                            \
    { .name = #metric_name, .label = (metric_label), .unit = (metric_unit) }
#define TIMED(metric_name, metric_label, metric_unit)                                              \
    { .name = #metric_name, .label = (metric_label), .unit = (metric_unit), .timed = true }

// docs/analysis.md defines each; a test keeps the two in step.
static const Metric metrics[] = {
    COUNTED(num_traces, "traces", ""),
    COUNTED(num_rounds, "rounds", ""),
    COUNTED(num_drafts, "rounds with a draft", ""),
    COUNTED(num_draft_tokens, "drafted", "tokens"),
    COUNTED(num_accepted_tokens, "accepted", "tokens"),
    COUNTED(acceptance_length, "acceptance length", "tokens"),
    COUNTED(acceptance_length_per_request, "mean acceptance length per request", "tokens"),
    COUNTED(acceptance_rate, "share of draft tokens accepted", ""),
    COUNTED(num_round_tokens, "emitted by rounds", "tokens"),
    COUNTED(tokens_per_round, "tokens per round", "tokens"),
    COUNTED(lenient_share, "share of tokens that the exact rule would reject", ""),
    COUNTED(oracle_acceptance_length, "oracle's acceptance length", "tokens"),
    COUNTED(oracle_draft_tokens_per_round, "oracle's drafts per round", "tokens"),

    COUNTED(logprob_per_token, "log-probability per token", "nats"),
    COUNTED(argmax_share, "share of tokens that were the likeliest", ""),
    COUNTED(greedy_argmax_share, "share of greedy tokens that were the likeliest", ""),
    COUNTED(excess_surprise, "excess surprise per token", "nats"),

    COUNTED(decode_steps, "decode steps", ""),
    COUNTED(mean_batch, "mean batch", "requests"),
    COUNTED(mixed_steps, "mixed steps", "steps"),
    COUNTED(prefix_hit_rate, "prefix cache hit rate", ""),
    COUNTED(preemptions, "preemptions", "requests"),
    COUNTED(max_batch, "largest batch", "requests"),
    COUNTED(mean_context, "mean context", "tokens"),
    COUNTED(rows, "rows computed", ""),
    COUNTED(padding_rows, "padding rows", ""),
    COUNTED(filler_rows, "filler rows", ""),
    COUNTED(wasted_row_share, "share of rows wasted", ""),
    COUNTED(decode_rows, "rows on the decode path", ""),
    COUNTED(prefill_rows, "rows on the prefill path", ""),
    COUNTED(experts_touched, "experts touched per layer and step", ""),
    COUNTED(cache_bytes_per_token, "cache per token", "B"),
    COUNTED(cache_capacity_tokens, "cache capacity", "tokens"),
    COUNTED(tokens_that_fit, "cache that would fit", "tokens"),
    COUNTED(weight_bytes, "weights", "B"),

    TIMED(round_us, "round time", "us"),
    TIMED(round_p50_us, "median round time", "us"),
    TIMED(round_p90_us, "p90 round time", "us"),
    TIMED(round_p99_us, "p99 round time", "us"),
    TIMED(draft_us, "draft", "us"),
    TIMED(verify_us, "verify", "us"),
    TIMED(accept_us, "accept", "us"),
    TIMED(catch_up_us, "catch-up", "us"),
    TIMED(host_wait_us, "host's wait", "us"),
    COUNTED(floor_us, "bandwidth floor of a round", "us"),
    TIMED(floor_ratio, "round time over its floor", ""),
    TIMED(draft_floor_ratio, "draft time over its floor", ""),
    TIMED(decode_tokens_per_s, "decode throughput", "tokens/s"),
    TIMED(tokens_per_s, "throughput with prefill", "tokens/s"),
    TIMED(mixed_step_us, "mixed step time", "us"),
    TIMED(prefill_tokens_per_s, "prefill throughput", "tokens/s"),
    TIMED(prefill_flops_share, "prefill's share of the card's arithmetic rate", ""),
    TIMED(speedup, "speed-up", ""),
    TIMED(end_to_end_speedup, "speed-up with prefill", ""),
    TIMED(estimated_full_round_us, "estimated round time at full depth", "us"),
    TIMED(estimated_full_decode_tokens_per_s, "estimated throughput at full depth", "tokens/s"),
    TIMED(ttft_mean_ms, "mean time to first token", "ms"),
    TIMED(ttft_p50_ms, "median time to first token", "ms"),
    TIMED(ttft_p90_ms, "p90 time to first token", "ms"),
    TIMED(ttft_p99_ms, "p99 time to first token", "ms"),
    TIMED(tpot_mean_ms, "mean time per output token", "ms"),
    TIMED(tpot_p50_ms, "median time per output token", "ms"),
    TIMED(tpot_p90_ms, "p90 time per output token", "ms"),
    TIMED(tpot_p99_ms, "p99 time per output token", "ms"),
    TIMED(request_seconds, "requests' time in rounds", "s"),
    TIMED(request_tokens_per_s, "a request's decode rate", "tokens/s"),
    TIMED(stall_share, "share of decode time in stalls", ""),
    TIMED(cpu_wait_share, "share of time spent waiting for a processor", ""),
    TIMED(scan_seconds, "time of the scan", "s"),

    TIMED(median_us, "attention latency", "us"),
    TIMED(spread, "spread of the samples", ""),
    TIMED(gb_per_s, "bandwidth", "GB/s"),
    TIMED(tflop_per_s, "arithmetic rate", "TFLOP/s"),
    TIMED(roofline_share, "share of the roofline", ""),
    TIMED(planner_us, "planner time", "us"),
    COUNTED(relative_error, "relative error", ""),
};

const Metric *metric_at(size_t index) {
    return index < COUNT_OF(metrics) ? &metrics[index] : NULL;
}

const Metric *metric_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(metrics); i++) {
        if (string_equals(metrics[i].name, name)) return &metrics[i];
    }
    return NULL;
}

enum { MAX_FIGURE_NAME = 96 };

void put_figure(json_t *object, const char *name, double value) {
    if (isfinite(value)) json_put_real(object, name, value);
}

void put_estimate(json_t *object, const char *name, Estimate estimate) {
    char bound[MAX_FIGURE_NAME];
    put_figure(object, name, estimate.value);
    snprintf(bound, sizeof bound, "%s_low", name);
    put_figure(object, bound, estimate.low);
    snprintf(bound, sizeof bound, "%s_high", name);
    put_figure(object, bound, estimate.high);
}

Estimate get_estimate(const json_t *object, const char *name) {
    char low[MAX_FIGURE_NAME], high[MAX_FIGURE_NAME];
    snprintf(low, sizeof low, "%s_low", name);
    snprintf(high, sizeof high, "%s_high", name);
    return (Estimate){.value = json_real_or(object, name, NAN),
                      .low = json_real_or(object, low, NAN),
                      .high = json_real_or(object, high, NAN)};
}
