// The rows of the tables that a run stores. `trace` and `step` index the tables of those names.
#pragma once

#include "base/table.h"
#include "sim/spec/step.h"

typedef struct {
    const char *id, *category;
    int32_t prompt_tokens, output_tokens;
    int32_t num_drafts, num_draft_tokens, num_accepted_tokens;
    double temperature;
    double arrival_s, first_token_s, finish_s; // on the simulated clock; NAN where untimed
    // The fit to the target, summed over `scored_tokens` output tokens (none with made-up weights).
    int32_t scored_tokens;
    int32_t argmax_tokens;  // those that were the target's likeliest
    double logprob;         // at temperature 1
    double excess_surprise; // -log p minus the entropy, at the trace's temperature (1 if greedy):
                            // about 0 per token, or below, if the target wrote the text
} TraceRow;

// One request in one decode step; ordered by step, and in a scan by trace.
typedef struct {
    int32_t trace, step; // the step is -1 in a scan
    int32_t position;    // n, the newest emitted position
    int32_t drafted;     // 0: a plain step, which counts as no draft
    int32_t accepted;
    int32_t lenient; // accepted drafts that the exact rule would have rejected
} RoundRow;

// One draft token, with the drafter's row that gave it (-1 for drafters that have no rows).
typedef struct {
    int32_t round, token;
    int32_t position, slot, visible;
} DraftRow;

typedef struct {
    const char *phase, *operation, *kernel; // phases: prefill, draft, verify, accept, catch_up
    int32_t count;
    double median_us, p90_us, p99_us, total_us;
} KernelRow;

// A scan: were a round to start at `position`, so many drafts would be offered and would match.
typedef struct {
    int32_t trace, position, offered, matched;
} MatchRow;

// With keep_confidences, one for each draft that a row of `matches` offers, in their order.
typedef struct {
    int32_t match;
    double confidence;
} ConfidenceRow;

// A live run's output, trace after trace.
typedef struct {
    int32_t trace, token;
} TokenRow;

extern const Schema trace_schema, round_schema, draft_schema, step_schema, kernel_schema,
    match_schema, confidence_schema, token_schema;
