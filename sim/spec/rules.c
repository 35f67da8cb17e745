#include "sim/spec/rules.h"

#include "sim/spec/drafters/drafter.h"
#include "sim/spec/tasks/chance.h"
#include "traces/tokenizer/tokenizer.h"

static const struct {
    const char *name;
    Judge judge;
    bool needs_live, samples_drafts;
} rules[] = {
    [ACCEPTANCE_EXACT] = {.name = "exact", .judge = JUDGE_SAMPLE},
    [ACCEPTANCE_REJECTION] = {.name = "rejection",
                              .judge = JUDGE_REJECTION,
                              .samples_drafts = true},
    [ACCEPTANCE_BLOCK] = {.name = "block",
                          .judge = JUDGE_BLOCK,
                          .needs_live = true,
                          .samples_drafts = true},
    [ACCEPTANCE_TYPICAL] = {.name = "typical", .judge = JUDGE_TYPICAL, .needs_live = true},
    [ACCEPTANCE_RELAXED] = {.name = "relaxed", .judge = JUDGE_RELAXED, .needs_live = true},
    [ACCEPTANCE_SCRIPTED] = {.name = "scripted", .judge = JUDGE_SCRIPTED},
};

const char *acceptance_name(int index) {
    return index < (int)COUNT_OF(rules) ? rules[index].name : NULL;
}

bool rule_needs_live(AcceptanceKind kind) {
    return rules[kind].needs_live;
}

RoundRule rule_for(const SpecOptions *spec, bool live) {
    AcceptanceKind kind = spec->acceptance;
    // For a draft that was certain, both lossless rules come down to the exact one.
    if (rules[kind].samples_drafts && !drafter_has(spec, TRAIT_NETWORK)) kind = ACCEPTANCE_EXACT;
    Judge judge = rules[kind].judge;
    return (RoundRule){.judge = live || judge == JUDGE_SCRIPTED ? judge : JUDGE_RECORDED,
                       .sampled_drafts = rules[kind].samples_drafts,
                       .weighs_block = judge == JUDGE_BLOCK,
                       .draft_confidence = (float)spec->draft_confidence,
                       .typical_threshold = (float)spec->typical_threshold,
                       .typical_alpha = (float)spec->typical_alpha,
                       .thinking_only = spec->relaxed_thinking_only,
                       .think_start = spec->think_start,
                       .think_end = spec->think_end,
                       .relaxed_top_k = spec->relaxed_top_k,
                       .relaxed_delta = (float)spec->relaxed_delta};
}

bool rule_find_tokens(SpecOptions *spec, const char *model_path, Error *err) {
    if (!spec->draft_length || spec->acceptance != ACCEPTANCE_RELAXED ||
        !spec->relaxed_thinking_only)
        return true;
    Tokenizer *tokenizer = tokenizer_open(model_path, err);
    if (!tokenizer) return error_prefix(err, "relaxed_thinking_only");
    spec->think_start = tokenizer_find(tokenizer, "<think>");
    spec->think_end = tokenizer_find(tokenizer, "</think>");
    tokenizer_close(tokenizer);
    return (spec->think_start >= 0 && spec->think_end >= 0) ||
           error_input(err,
                       "%s: relaxed_thinking_only needs the tokens <think> and </think>, which its "
                       "tokenizer lacks",
                       model_path);
}

bool rule_is_thinking(const RoundRule *rule, Sequence *sequence) {
    if (sequence->thinking_read > sequence->position + 1) { // it went back
        sequence->thinking = false;
        sequence->thinking_read = 0;
    }
    for (; sequence->thinking_read <= sequence->position; sequence->thinking_read++) {
        sequence->thinking =
            thinking_after(rule, sequence->thinking, sequence->text[sequence->thinking_read]);
    }
    return sequence->thinking;
}

int scripted_outcome(const SpecOptions *spec, const Sequence *sequence) {
    const Trace *trace = sequence->trace;
    const Rates *rates = &spec->accept_rates;
    const ScanOutcomes *scan = spec->outcomes;
    if (scan) {
        int emitted = sequence->position - sequence->prompt_length + sequence->tokens_taken_back;
        return scan->matched[(scan->firsts[sequence->index] + emitted) % scan->count];
    }
    if (rates->count == 0) {
        if (trace->round_count == 0) return 0;
        return trace->accepted_per_round[sequence->draft_count % trace->round_count];
    }
    double chance = keyed_uniform(sequence->key, PURPOSE_SCRIPT, sequence->position, 0);
    double rate = 1, ratio = 0;
    int accepted = 0;
    for (; accepted < MAX_DRAFT_LENGTH; accepted++) {
        if (accepted < rates->count) ratio = rates->values[accepted] / rate;
        rate *= ratio;
        if (chance >= rate) break;
    }
    return accepted;
}
