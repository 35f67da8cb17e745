// The engines, intervals or requests that accept far less than the others. Each function returns a
// list of sentences that name them, for the caller to release.
#pragma once

#include "analysis/observed/totals_fit.h"

typedef struct {
    const RoundMap *correct;
    const PredictedTotals *correct_totals;
    double rate;     // the accepted drafts of a correct round
    bool consistent; // then only a stark loss counts, as it will raise the alarm
} Norm;

json_t *straggling_engines(const Intervals *intervals, const Norm *norm);
json_t *straggling_intervals(const Intervals *intervals, const Norm *norm); // of each engine
json_t *straggling_requests(const Evidence *evidence, const Norm *norm);
