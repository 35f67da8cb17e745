// The work of each phase of a round. It is only queued, and depends on nothing but the shape of
// `rows`, so a graph can capture it.
#pragma once

#include "sim/spec/speculator.h"

typedef enum { PHASE_DRAFT, PHASE_VERIFY, PHASE_ACCEPT, PHASE_CATCH_UP, PHASE_COUNT } Phase;

const char *phase_name(Phase phase);
void phase_queue(const Speculator *speculator, Phase phase, const Rows *rows);

// The parts that prefill shares.
// Runs the target, or takes the saved states that were uploaded, up to the final norm.
void queue_target(const Speculator *speculator, const Rows *rows);
// Runs the network on the target's states, and saves the states that rows name a request slot for.
void queue_observe(const Speculator *speculator, const Rows *rows);
// From logits to `choices.target`.
void queue_target_distribution(const Speculator *speculator, int rows);
// From logits to `choices.picked`. Without a round's `verify` rows, the caller fills
// `choices.draws`.
void queue_pick(const Speculator *speculator, int rows, const Rows *verify);
// From logits and `choices.judged` to `choices.stats`.
void queue_token_stats(const Speculator *speculator, int rows);
