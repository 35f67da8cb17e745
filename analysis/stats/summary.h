// The figures of one run, computed from its tables when it is stored. analysis/stats/metrics.c
// defines each; one that the run cannot give is absent.
#pragma once

#include "analysis/stats/metrics.h"
#include "base/record.h"

// For the caller to release. Its `by_category` is a list with the acceptance figures of each.
json_t *summarise(const Record *record);

// The first release stored fewer figures. This adds the rest, but for their intervals.
bool summary_is_complete(const json_t *summary);
void summary_complete(const Record *record, json_t *summary);

// The part that comes from the `steps` table and from the traces' clocks.
void summarise_timing(const Record *record, json_t *summary);
