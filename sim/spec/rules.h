// The acceptance rules, as the host sets them up. sim/spec/tasks/accept.h applies them.
#pragma once

#include "sim/spec/options.h"
#include "sim/spec/sequence.h"

bool rule_needs_live(AcceptanceKind kind);
RoundRule rule_for(const SpecOptions *spec, bool live);
// How many drafts the script accepts in the sequence's next round.
int scripted_outcome(const SpecOptions *spec, const Sequence *sequence);
