// The acceptance rules, as the host sets them up. sim/spec/tasks/accept.h applies them.
#pragma once

#include "sim/spec/options.h"
#include "sim/spec/sequence.h"

bool rule_needs_live(AcceptanceKind kind);
RoundRule rule_for(const SpecOptions *spec, bool live);
// Fills in the tokens that the rule goes by, if any, from the model's tokenizer.
bool rule_find_tokens(SpecOptions *spec, const char *model_path, Error *err);
bool rule_is_thinking(const RoundRule *rule, Sequence *sequence); // at its newest token
// How many drafts the script accepts in the sequence's next round.
int scripted_outcome(const SpecOptions *spec, const Sequence *sequence);
