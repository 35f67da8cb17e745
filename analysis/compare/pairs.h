// Finds each candidate's baseline: the result that is alike in every setting but some.
#pragma once

#include "analysis/report/filter.h"

// Entry i of the two views is a pair. A zeroed value is empty.
typedef struct {
    Results baselines, candidates;
    json_t *unpaired; // a sentence for each candidate that has no baseline
    Results orphans;  // a view of the baselines that have no candidate
} Pairs;

// Of several baselines, those from the candidate's device and build win. It is an error if there is
// no pair at all. `ignored` (NULL, or ending with NULL) names settings that may differ.
bool pairs_between(const Results *baselines, const Results *candidates, const char *const *ignored,
                   Pairs *pairs, Error *err);
// The baselines are those of `results` that `baseline` accepts, and the keys that it names may
// differ too. Candidates that it accepts are left out, as are those on which its keys have no
// effect.
bool pairs_within(const Results *results, const Filter *baseline, const Results *candidates,
                  const char *const *ignored, Pairs *pairs, Error *err);
void pairs_free(Pairs *pairs);
