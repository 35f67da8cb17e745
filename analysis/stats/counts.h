// A run's acceptance counts by trace: what intervals and paired comparisons resample.
#pragma once

#include "analysis/stats/statistics.h"
#include "base/record.h"

#define NO_CATEGORY "(none)"

// Arrays have one entry per trace. A zeroed value is empty.
typedef struct {
    size_t traces;
    int positions;  // the draft length
    double *rounds; // plain steps included
    double *drafts; // rounds that had a draft
    double *draft_tokens, *accepted;
    double *lenient;      // accepted drafts that the exact rule would have rejected
    double *yield;        // drafts + accepted, so that yield / drafts is the acceptance length
    double *emitted;      // tokens, by all rounds
    double *seconds;      // of the steps that held its rounds; NAN where untimed
    double *accepted_at;  // [positions][traces]: rounds that accepted more than `position` drafts
    uint64_t *round_hash; // of every round's position and counts, in order
} Counts;

Counts counts_new(size_t traces, int positions); // all zero
// Empty for a run with no `traces` table.
Counts counts_of_record(const Record *record);
// Those of the listed traces alone.
Counts counts_select(const Counts *counts, const json_t *trace_indices);
void counts_free(Counts *counts);

double counts_total(const Counts *counts, const double *per_trace);
Ratio acceptance_length_ratio(const Counts *counts);
Ratio tokens_per_round_ratio(const Counts *counts);
Ratio position_ratio(const Counts *counts, int position);

// Each category's list of trace indices, in order of first appearance, for the caller to release.
json_t *traces_by_category(const Record *record);
