// What both kinds of step do with the target's states and tokens on the host.
#pragma once

#include "sim/spec/speculator.h"

// With drafter_only: stages a sequence's saved states of `count` positions, from `row` on.
void stage_saved_states(Speculator *speculator, const Sequence *sequence, int position, int count,
                        int row);
void upload_saved_states(Speculator *speculator, int rows);

// Appends generated tokens after the newest. An end-of-text token may end the sequence.
void append_tokens(const Speculator *speculator, Sequence *sequence, int first,
                   const int32_t *tokens, int count);

// Holds `probes.tokens` against the first rows of the logits, waits, and fills `probes.stats`.
void probe_tokens(Speculator *speculator, int rows);
