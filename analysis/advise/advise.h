// Predicts throughput at each draft length, from acceptance in some runs and step times in others.
#pragma once

#include "analysis/report/filter.h"
#include "base/io/sheet.h"

typedef struct {
    Filter acceptance, latency; // which runs may give each
    double host_overhead_us;    // added to every step; NAN takes the timed run's setting, else 0
} AdviceOptions;

typedef struct {
    int draft_length;
    double tokens_per_round;      // for each request
    double round_us, batch;       // without the host's overhead
    bool interpolated;            // between the times of two other draft lengths
    double tokens_per_s, speedup; // with the overhead; the speed-up is NAN without a plain run
} Prediction;

// One batch size, context and whatever else was swept, over the draft lengths.
typedef struct {
    Results timed; // a view, by rising draft length
    double host_overhead_us;
    Prediction *predictions;
    size_t count, best;
} Scenario;

// It points into the results. A zeroed value is empty.
typedef struct {
    Scenario *scenarios;
    size_t count, capacity;
    Results acceptance; // a view of the runs that gave it
} Advice;

bool advise(const Results *results, const AdviceOptions *options, Advice *advice, Error *err);
void advice_free(Advice *advice);
// The timed run with the longest draft, whose settings stand for the scenario.
const Result *scenario_example(const Scenario *scenario);

// Appends the best draft length of each scenario to `out`, or every one.
void advice_write(const Advice *advice, Format format, bool every_length, Text *out);
// Appends how far the advice is from each of the `measured` replays that it did not draw on.
bool advice_write_errors(const Advice *advice, const Results *measured, Format format, Text *out,
                         Error *err);
