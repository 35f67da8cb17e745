#include "analysis/observed/reports/formats.h"

#define NEEDS(field) (1U << FIELD_##field)

// clang-format off
const ReportFormat report_formats[] = {
    {"accepted counts per round", NULL, SCOPE_REQUEST, .key = FIELD_BY_ROUND,
     .labels = {[FIELD_BY_ROUND] = "accepted_per_round",
                [FIELD_DRAFTED] = "num_verified_draft_tokens|num_draft_tokens|spec_num_proposed_drafts"}},
    {"vLLM's per-request metrics", "vllm", SCOPE_REQUEST, .key = FIELD_BY_ROUND,
     .labels = {[FIELD_BY_ROUND] = "per_step_accepted",
                [FIELD_DRAFTED] = "num_verified_draft_tokens|num_draft_tokens"}},
    {"vLLM's per-request metrics", "vllm", SCOPE_REQUEST, .key = FIELD_HISTOGRAM,
     .labels = {[FIELD_HISTOGRAM] = "acceptance_histogram",
                [FIELD_DRAFTED] = "num_verified_draft_tokens|num_draft_tokens"}},
    {"SGLang's per-request counts", "sglang", SCOPE_REQUEST, .key = FIELD_HISTOGRAM,
     .labels = {[FIELD_HISTOGRAM] = "spec_correct_drafts_histogram|spec_accept_histogram",
                [FIELD_DRAFTED] = "spec_num_proposed_drafts|spec_draft_token_num"}},
    {"SGLang's per-request counts", "sglang", SCOPE_REQUEST, .key = FIELD_ROUNDS,
     .labels = {[FIELD_ROUNDS] = "spec_verify_ct",
                [FIELD_DRAFTED] = "spec_num_proposed_drafts|spec_draft_token_num"}},

    // specsim's own, and those of vLLM's offline example.
    {"totals", NULL, SCOPE_RUN, .key = FIELD_ROUNDS, .spans_lines = true,
     .labels = {[FIELD_ROUNDS] = "num_drafts", [FIELD_DRAFTED] = "num_draft_tokens",
                [FIELD_ACCEPTED] = "num_accepted_tokens",
                [FIELD_POSITIONS] = "accepted_per_position|num_accepted_tokens_per_pos"},
     .rate_line = "acceptance at token ", .rate_scale = 1},
    {"vLLM's benchmark result", "vllm", SCOPE_RUN, .key = FIELD_ROUNDS, .spans_lines = true,
     .labels = {[FIELD_ROUNDS] = "spec_decode_num_drafts|Drafts",
                [FIELD_DRAFTED] = "spec_decode_draft_tokens|Draft tokens",
                [FIELD_VERIFIED] = "spec_decode_verified_tokens|Verified tokens",
                [FIELD_ACCEPTED] = "spec_decode_accepted_tokens|Accepted tokens",
                [FIELD_RATES] = "spec_decode_per_position_acceptance_rates"},
     .rate_line = "Position ", .rate_scale = 0.01},

    {"vLLM's log lines", "vllm", SCOPE_INTERVAL, "SpecDecoding metrics: Draft acceptance rate",
     .labels = {[FIELD_ACCEPTED] = "Accepted", [FIELD_DRAFTED] = "Drafted",
                [FIELD_RATES] = "Per-position acceptance rate"},
     .needs = NEEDS(ACCEPTED) | NEEDS(DRAFTED)},
    {"vLLM's log lines", "vllm", SCOPE_INTERVAL, "SpecDecoding metrics:",
     .labels = {[FIELD_ACCEPTED] = "Accepted", [FIELD_DRAFTED] = "Drafted",
                [FIELD_VERIFIED] = "Verified", [FIELD_RATES] = "Per-position acceptance rate"},
     .needs = NEEDS(ACCEPTED) | NEEDS(DRAFTED) | NEEDS(RATES)},
    // Its own count of accepted tokens includes those after a rejection.
    {"the log of vLLM's V0 engine", "vllm", SCOPE_SINCE_START, "Speculative metrics:",
     .labels = {[FIELD_DRAFT_LENGTH] = "Number of speculative tokens",
                [FIELD_DRAFTED] = "Number of draft tokens",
                [FIELD_EMITTED] = "Number of emitted tokens"},
     .needs = NEEDS(DRAFT_LENGTH) | NEEDS(DRAFTED) | NEEDS(EMITTED)},

    {"llama.cpp's statistics", NULL, SCOPE_SINCE_START, "#gen drafts",
     .labels = {[FIELD_ROUNDS] = "#gen drafts", [FIELD_DRAFTED] = "#gen tokens",
                [FIELD_ACCEPTED] = "#acc tokens", [FIELD_RATES] = "#acc rate/pos"},
     .needs = NEEDS(ROUNDS) | NEEDS(DRAFTED) | NEEDS(ACCEPTED), .source = "statistics "},
    {"llama.cpp's log lines", NULL, SCOPE_INTERVAL, "draft acceptance =|draft acceptance rate =",
     .labels = {[FIELD_ACCEPTED] = "(", [FIELD_DRAFTED] = "accepted /",
                [FIELD_LENGTH] = "mean acceptance length|mean len",
                [FIELD_RATES] = "acceptance rate per position|acc per pos"},
     .needs = NEEDS(ACCEPTED) | NEEDS(DRAFTED), .spans_lines = true, .item = "task "},
    {"llama.cpp's timings", NULL, SCOPE_INTERVAL, .key = FIELD_DRAFTED,
     .labels = {[FIELD_DRAFTED] = "draft_n", [FIELD_ACCEPTED] = "draft_n_accepted"}},

    {"TensorRT-LLM's iteration statistics", NULL, SCOPE_INTERVAL, .key = FIELD_ROUNDS,
     .labels = {[FIELD_ROUNDS] = "numRequestsWithDraftTokens", [FIELD_DRAFTED] = "numDraftTokens",
                [FIELD_ACCEPTED] = "numAcceptedTokens"}},
    // Its [AL] is a mean over requests, which the easy ones raise.
    {"trtllm-bench's result", NULL, SCOPE_RUN, .key = FIELD_DRAFTED, .spans_lines = true,
     .labels = {[FIELD_DRAFTED] = "[DT] AVERAGE|num_draft_tokens_percentiles.average",
                [FIELD_ACCEPTED] = "[ADT] AVERAGE|num_accepted_draft_tokens_percentiles.average"},
     .as_means = true},

    {"SGLang's benchmark result", "sglang", SCOPE_RUN, .key = FIELD_LENGTH,
     .labels = {[FIELD_LENGTH] = "Accept length|accept_length"}},
    {"SGLang's server information", "sglang", SCOPE_RANK, .key = FIELD_LENGTH,
     .labels = {[FIELD_LENGTH] = "avg_spec_accept_length"}},
    {"SGLang's log lines", "sglang", SCOPE_INTERVAL, .key = FIELD_LENGTH,
     .labels = {[FIELD_LENGTH] = "accept len", [FIELD_RUNNING] = "#running-req",
                [FIELD_IN_FLIGHT] = "#token|#full token"}},

    {"sglang:spec_accept_length covers only the last log interval; give the responses' counts, the "
     "log, or /server_info", NULL, SCOPE_UNUSABLE, .phrase = "spec_accept_length{|:spec_accept_length "},
    {"trtllm-bench's [AL] and [AR] are means over requests; give its [DT] and [ADT] lines too",
     NULL, SCOPE_UNUSABLE, .phrase = "[AL] AVERAGE|[AR] AVERAGE"},
    {0},
};
// clang-format on
