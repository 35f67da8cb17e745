// A request while it is being served, as the host knows it.
#pragma once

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
    int index; // of the trace
    int request_slot;
    uint64_t key;
    Sampling sampling;
    int32_t *text;     // zeros follow it, as far as a round can read
    int prompt_length; // P
    int end;           // E
    int prefilled;     // prompt tokens that the target has run
    int position;      // n, once all have
    int last_rejected; // R
    int draft_count;
    int tokens_taken_back;    // by sequence_go_back
    DraftSite first_site;     // of the next d1
    DraftSite prompt_site;    // first_site as the prompt left it
    bool marked;              // by speculator_mark
    const char *saved_states; // the target's, before its final norm, where it does not run
    Fit fit;
} Sequence;

// To the end of the prompt, with fresh random numbers.
void sequence_go_back(Sequence *sequence);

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
