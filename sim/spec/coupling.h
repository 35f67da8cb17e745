// Replayed rejection sampling for a drafter on the host, which knows q of the recorded tokens.
#pragma once

#include "sim/spec/pipeline.h"

// With p of the recorded text in the sampler, turns `request`'s drafts into ones that q could have
// drawn: each is the recorded token y with probability min(1, q(y) / p(y)), until one is not.
void couple_drafts(const Sampler *sampler, RoundRequest *request, const float *recorded_q);
