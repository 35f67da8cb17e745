// A request while it is being served, as the host knows it.
#pragma once

#include "sim/model/families/config.h"
#include "sim/spec/tasks/round_args.h"
#include "traces/trace.h"

// How well text fits the target, summed over tokens. See TraceRow.
typedef struct {
    int32_t tokens, argmax_tokens;
    double logprob, excess_surprise;
} Fit;

void fit_add(Fit *fit, const TokenStats *stats);

typedef struct {
    const Trace *trace;
    int index;   // of the trace
    int request; // its row of the `traces` table
    int request_slot;
    uint64_t key;
    Sampling sampling;
    int32_t *text;     // zeros follow it, as far as a round can read
    int prompt_length; // P
    int end;           // E
    // The scheduler moves these on.
    int prefill_end;   // P or, after a preemption, all the text that was known then
    int prefilled;     // tokens of those that the target has run, or that were cached
    int shared_tokens; // the latter
    int position;      // n, once all have; until then the same
    int last_rejected; // R
    int next_drafts, verified_drafts; // the step's budget may cut the first to the second
    int draft_count;
    bool preempted;
    int32_t *pages;
    uint64_t *page_keys; // with a prefix cache
    int page_count, key_count, published;
    double arrival_s, first_token_s, finish_s; // NAN until they happen
    int tokens_taken_back;                     // by a steady run
    // The executor notes these, and generated text.
    DraftSite first_site; // of the next d1
    Fit fit;
    bool thinking; // after the first `thinking_read` tokens
    int thinking_read;
} Sequence;

// Appends generated tokens from position `first` on. With a config, its end tokens end the text.
void sequence_append(Sequence *sequence, int first, const int32_t *tokens, int count,
                     const ModelConfig *ends);

static inline bool sequence_is_prefilled(const Sequence *sequence) {
    return sequence->prefilled == sequence->prefill_end;
}

// The prompt, and the output so far.
static inline int sequence_known_tokens(const Sequence *sequence) {
    return sequence_is_prefilled(sequence) ? sequence->position + 1 : sequence->prefill_end;
}

static inline int sequence_remaining(const Sequence *sequence) {
    return sequence->end - 1 - sequence->position;
}

// The cache entries and positions that a trace can reach: a round may run past its end.
static inline int sequence_reach(int end, int draft_length) {
    return end + 2 * draft_length + 1;
}
