// Paired comparisons of acceptance and latency. docs/analysis.md explains the statistics.
#pragma once

#include "analysis/compare/pairs.h"
#include "analysis/stats/counts.h"
#include "base/io/sheet.h"

#define DEFAULT_ALPHA 0.05

typedef struct {
    double alpha;       // the chance of any false alarm, over all pairs
    double max_drop;    // a share of the baseline's figure
    bool without_parts; // saves the work for positions and categories
} CompareOptions;

// From the least to the most pressing.
typedef enum {
    VERDICT_NO_COUNTS, // as in a bench run
    VERDICT_IDENTICAL,
    VERDICT_NO_CHANGE,
    VERDICT_HIGHER,
    VERDICT_LOWER, // but not shown to be beyond max_drop
    VERDICT_REGRESSION,
} Verdict;

typedef struct {
    char *category; // NULL for the whole run and for a position
    Change change;
    double p_value;  // against no change, after Holm's correction
    Verdict verdict; // of a whole run
} Finding;

typedef struct {
    const Result *baseline, *candidate;
    Verdict verdict; // the worse of the two findings'
    size_t traces, differing_traces;
    bool of_engines; // recorded runs, which have no times and need not share their text
    size_t baseline_traces, paired_traces; // of those
    // Relative. Tokens per round is tested where some rounds have no draft; elsewhere it only
    // repeats acceptance length, and a second test would cost power.
    Finding length, tokens;
    bool tests_tokens;
    double detectable_drop; // a share; NAN where too few traces differ to tell
    // The positions (absolute), the categories' acceptance lengths and, if tests_tokens, their
    // tokens per round.
    Finding *parts;
    size_t part_count, positions, categories;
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

// Refuses a pair whose traces differ. The first needs no finished runs.
bool pairs_check_traces(const Pairs *pairs, Error *err);
bool compare_pairs(const Pairs *pairs, CompareOptions options, Comparisons *all, Error *err);
// The steps of that, for counts from elsewhere. Entry i of both counts is resampled as one, and
// `categories` (optional) lists the entries of each.
Comparison comparison_between(const Result *baseline, const Result *candidate);
void comparison_count(Comparison *comparison, const Counts *before, const Counts *after,
                      json_t *categories);
void comparisons_test(Comparisons *all);
void comparisons_free(Comparisons *all);
// Why the pair's verdict cannot be relied on, or NULL.
const char *comparison_doubt(const Comparison *comparison);

// Those of the pairs and of their runs, one per line, for standard error beside JSON.
void comparisons_warn(const Comparisons *all, Text *out);
// Appends to `out`. With `details`, tables for people show every position and category, and not
// only those that changed significantly.
void comparisons_write(const Comparisons *all, Format format, bool details, Text *out);
