// What an engine's counts show beside a correct replay, before any fault is named.
#pragma once

#include "analysis/observed/totals_fit.h"

typedef struct {
    const Evidence *evidence;
    const RoundMap *correct;
    const PredictedTotals *correct_totals;
    double correct_length; // counted as the engine counts
    bool sampled_drafts;   // so no round can be compared
    bool consistent;       // taken together, the counts fit a correct drafter
} SymptomSearch;

// A zeroed value is empty.
typedef struct {
    json_t *found;     // pairs of sentences: what was seen, and its usual causes or ""
    bool have_causes;  // some sentence gives any
    bool collapsed;    // next to nothing is accepted
    bool look_alike;   // a fault that fits would look like the symptom
    bool in_no_replay; // totals that fit some replay do so by accident
} Symptoms;

Symptoms symptoms_find(const SymptomSearch *search);
// The sentences, for the caller to release. It leaves `symptoms` empty.
json_t *symptoms_take(Symptoms *symptoms, bool with_causes);
