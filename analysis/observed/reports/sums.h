// The counts of a report in one format, while it is read.
#pragma once

#include "analysis/observed/observed.h"

// A zeroed value is empty.
typedef struct {
    const char *format; // NULL until there are counts
    const char *engine; // as in Stated
    Totals totals;
    Intervals intervals;
    double loose_draft_tokens; // as in Interval
    bool with_bonus;           // `accepted` includes a token for every round
    bool as_means;             // the counts are means over requests, so only their ratio tells
} Sums;
