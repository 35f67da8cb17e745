// Attention alone, cell by cell: the study of `specsim bench`.
#pragma once

#include "sim/experiment/resources.h"
#include "sim/experiment/study.h"

// Starts zeroed.
typedef struct {
    Resources resources;
    double rested_at; // the clock_seconds from which the card may be timed again
    bool merged_explained;
} BenchState;

Study bench_study(BenchState *state);
