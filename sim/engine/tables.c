#include "sim/engine/tables.h"

#define SCHEMA(table_name, table_fields)                                                           \
    { .name = (table_name), .fields = (table_fields), .field_count = COUNT_OF(table_fields) }

static const Field trace_fields[] = {
    FIELD(TraceRow, id, ""),
    FIELD(TraceRow, category, ""),
    FIELD(TraceRow, prompt_tokens, "tokens"),
    FIELD(TraceRow, output_tokens, "tokens"),
    FIELD(TraceRow, num_drafts, "rounds"),
    FIELD(TraceRow, num_draft_tokens, "tokens"),
    FIELD(TraceRow, num_accepted_tokens, "tokens"),
    FIELD(TraceRow, temperature, ""),
    FIELD(TraceRow, arrival_s, "s"),
    FIELD(TraceRow, first_token_s, "s"),
    FIELD(TraceRow, finish_s, "s"),
    FIELD(TraceRow, scored_tokens, "tokens"),
    FIELD(TraceRow, argmax_tokens, "tokens"),
    FIELD(TraceRow, logprob, "nats"),
    FIELD(TraceRow, excess_surprise, "nats"),
};
const Schema trace_schema = SCHEMA("traces", trace_fields);

static const Field round_fields[] = {
    FIELD(RoundRow, trace, ""),          FIELD(RoundRow, step, ""),
    FIELD(RoundRow, position, ""),       FIELD(RoundRow, drafted, "tokens"),
    FIELD(RoundRow, accepted, "tokens"), FIELD(RoundRow, lenient, "tokens"),
};
const Schema round_schema = SCHEMA("rounds", round_fields);

static const Field draft_fields[] = {
    FIELD(DraftRow, round, ""), FIELD(DraftRow, token, ""),         FIELD(DraftRow, position, ""),
    FIELD(DraftRow, slot, ""),  FIELD(DraftRow, visible, "tokens"),
};
const Schema draft_schema = SCHEMA("drafts", draft_fields);

static const Field step_fields[] = {
    FIELD(StepRow, kind, ""),
    FIELD(StepRow, requests, "requests"),
    FIELD(StepRow, context_tokens, "tokens"),
    FIELD(StepRow, tokens, "tokens"),
    FIELD(StepRow, rows, "rows"),
    FIELD(StepRow, padding_rows, "rows"),
    FIELD(StepRow, filler_rows, "rows"),
    FIELD(StepRow, decode_rows, "rows"),
    FIELD(StepRow, prefill_rows, "rows"),
    FIELD(StepRow, experts_touched, "experts"),
    FIELD(StepRow, floor_bytes, "B"),
    FIELD(StepRow, prefill_flops, "FLOP"),
    FIELD(StepRow, start_s, "s"),
    FIELD(StepRow, draft_us, "us"),
    FIELD(StepRow, verify_us, "us"),
    FIELD(StepRow, accept_us, "us"),
    FIELD(StepRow, catch_up_us, "us"),
    FIELD(StepRow, host_wait_us, "us"),
    FIELD(StepRow, total_us, "us"),
    FIELD(StepRow, draft_floor_bytes, "B"),
};
const Schema step_schema = SCHEMA("steps", step_fields);

static const Field kernel_fields[] = {
    FIELD(KernelRow, phase, ""),       FIELD(KernelRow, operation, ""),
    FIELD(KernelRow, kernel, ""),      FIELD(KernelRow, count, "launches"),
    FIELD(KernelRow, median_us, "us"), FIELD(KernelRow, p90_us, "us"),
    FIELD(KernelRow, p99_us, "us"),    FIELD(KernelRow, total_us, "us"),
};
const Schema kernel_schema = SCHEMA("kernels", kernel_fields);

static const Field match_fields[] = {
    FIELD(MatchRow, trace, ""),
    FIELD(MatchRow, position, ""),
    FIELD(MatchRow, offered, "tokens"),
    FIELD(MatchRow, matched, "tokens"),
};
const Schema match_schema = SCHEMA("matches", match_fields);

static const Field confidence_fields[] = {FIELD(ConfidenceRow, match, ""),
                                          FIELD(ConfidenceRow, confidence, "")};
const Schema confidence_schema = SCHEMA("confidences", confidence_fields);

static const Field token_fields[] = {FIELD(TokenRow, trace, ""), FIELD(TokenRow, token, "")};
const Schema token_schema = SCHEMA("tokens", token_fields);
