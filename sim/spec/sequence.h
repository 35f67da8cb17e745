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
    int prefilled;     // prompt tokens that the target has run
    int position;      // n, once all have
    int last_rejected; // R
    int draft_count;
    int32_t *pages;
    int page_count;
    double arrival_s, first_token_s, finish_s; // NAN until they happen
    int tokens_taken_back;                     // by a steady run
    // The executor notes these, and generated text.
    DraftSite first_site; // of the next d1
    Fit fit;
} Sequence;

// Appends generated tokens from position `first` on. With a config, its end tokens end the text.
void sequence_append(Sequence *sequence, int first, const int32_t *tokens, int count,
                     const ModelConfig *ends);

static inline bool sequence_is_prefilled(const Sequence *sequence) {
    return sequence->prefilled == sequence->prompt_length;
}

static inline int sequence_remaining(const Sequence *sequence) {
    return sequence->end - 1 - sequence->position;
}

// The cache entries and positions that a trace can reach: a round may run past its end.
static inline int sequence_reach(int end, int draft_length) {
    return end + 2 * draft_length + 1;
}
