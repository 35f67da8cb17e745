// Paired comparisons of acceptance and latency. docs/analysis.md explains the statistics.
#pragma once

#include "analysis/compare/pairs.h"
#include "base/io/sheet.h"

#define DEFAULT_ALPHA 0.05

typedef struct {
    double alpha;    // the chance of any false alarm, over all pairs
    double max_drop; // a share of the baseline's acceptance length
} CompareOptions;

typedef struct {
    char *category; // NULL for the whole run and for a position
    Change change;
    double p_value; // against no change, after Holm's correction
} Finding;

typedef enum {
    VERDICT_NO_COUNTS, // as in a bench run
    VERDICT_IDENTICAL,
    VERDICT_NO_CHANGE,
    VERDICT_HIGHER,
    VERDICT_LOWER, // but not shown to be beyond max_drop
    VERDICT_REGRESSION,
} Verdict;

typedef struct {
    const Result *baseline, *candidate;
    Verdict verdict;
    size_t traces, differing_traces;
    Finding length;         // relative
    double detectable_drop; // a share; NAN where too few traces differ to tell
    Finding *parts;         // the positions (absolute), then the categories (relative)
    size_t positions, categories;
    bool same_device;
    Change time, throughput; // of a round or a bench cell, and of decoding; NAN on two devices
} Comparison;

// It points into the pairs. A zeroed value is empty.
typedef struct {
    const Pairs *pairs;
    CompareOptions options;
    Comparison *items;
    size_t count, regressions;
} Comparisons;

// Refuses a pair whose traces differ.
bool compare_pairs(const Pairs *pairs, CompareOptions options, Comparisons *all, Error *err);
void comparisons_free(Comparisons *all);

// Appends to `out`. With `details`, tables for people show every position and category, and not
// only those that changed significantly.
void comparisons_write(const Comparisons *all, Format format, bool details, Text *out);
