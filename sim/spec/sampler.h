// From the target's logits to tokens, and to how well given tokens fit them.
#pragma once

#include "kernels/kernels.h"
#include "sim/spec/tasks/round_args.h"

typedef struct {
    Device *device;
    bool greedy; // every request is, and no rule needs probabilities
    float *logits;
    float *unmapped; // one step's q, over a drafter's own vocabulary
    RoundChoices choices;
    // Staging memory, by row, for what the host asks about logits.
    Sampling *sampling;
    Draw *draws;
    int32_t *tokens;
    TokenStats *stats;
} Sampler;

// `sampled_drafts` is the draft length where drafts are drawn from q, and otherwise 0.
void sampler_allocate(Sampler *sampler, Pool *pool, int requests, int rows, int vocabulary,
                      bool greedy, int sampled_drafts);

// To `choices.target`.
void sampler_queue_distribution(const Sampler *sampler, int rows);
// To `choices.picked`, by `choices.draws`.
void sampler_queue_draw(const Sampler *sampler, int rows, const float *kept, const float *removed);
void sampler_queue_argmax(const Sampler *sampler, int rows);
// From `choices.judged` to `choices.stats`.
void sampler_queue_stats(const Sampler *sampler, int rows);
// Holds `tokens` against the first rows of the logits, waits, and fills `stats`.
void sampler_probe(const Sampler *sampler, int rows);
