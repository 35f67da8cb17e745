#include "sim/spec/rules.h"

#include "sim/spec/drafters/drafter.h"
#include "sim/spec/tasks/chance.h"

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
                       .relaxed_top_k = spec->relaxed_top_k,
                       .relaxed_delta = (float)spec->relaxed_delta};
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
