// Two recorded runs of a serving engine, compared with no model.
#pragma once

#include "analysis/compare/compare.h"

// It must not be moved once it is filled. A zeroed value is empty.
typedef struct {
    Result runs[2]; // the baseline, then the candidate
    Pairs pairs;
    Comparisons all;
    json_t *warnings;
    size_t missing; // traces that were left out
} EngineComparison;

// Each file has traces with the engine's counts for each.
bool compare_engines(const char *const paths[2], CompareOptions options, EngineComparison *result,
                     Error *err);
void engine_comparison_free(EngineComparison *result);
