// Predicts throughput and latency at each draft length, from acceptance in some runs and step times
// in others.
#pragma once

#include "analysis/advise/calibration.h"
#include "analysis/report/filter.h"
#include "base/io/sheet.h"

typedef struct {
    Filter acceptance, latency;     // which runs may give each
    double host_overhead_us;        // added to every step; NAN takes the timed run's setting
    const Calibration *calibration; // fitted, or NULL; it takes the overhead's place
    double tpot_ms, ttft_ms;        // the targets; NAN where there is none
    // 0, or the timed runs served arriving requests with the real acceptance, on a clock that has
    // the engine's costs. Their own latencies, at this percentile, are then the prediction.
    int served_percentile;
} AdviceOptions;

typedef struct {
    int draft_length;
    Estimate tokens_per_round;      // for each request
    double own_round_us, batch;     // as specsim measured them
    bool interpolated;              // between the times of two other draft lengths
    Estimate round_us;              // this and the rest are with the engine's costs
    Estimate tokens_per_s, speedup; // the speed-up is NAN without a plain run
    Estimate tpot_ms, ttft_ms;      // the latter only for served requests
    bool meets_target;
} Prediction;

// One load, context and whatever else was swept, over the draft lengths.
typedef struct {
    Results timed; // a view, by rising draft length
    StepCost cost;
    Prediction *predictions;
    size_t count, best;
    const Result *acceptance; // one of the runs that gave it
    size_t deployment;        // its index
} Scenario;

// The scenarios that differ in load alone, which one server meets in turn.
typedef struct {
    size_t first_scenario;
    char *vllm_args, *sglang_args; // for a shell; NULL where the engine has no such drafter
    char *sglang_adaptive_config;  // the file that sglang_args name, or NULL
    json_t *caveats;               // sentences
} Deployment;

// It points into the results and the options. A zeroed value is empty.
typedef struct {
    const AdviceOptions *options;
    Scenario *scenarios;
    size_t count, capacity;
    Deployment *deployments;
    size_t deployment_count;
    Results acceptance; // a view of the runs that give it
} Advice;

// Starts the advice with the runs that give acceptance.
bool advice_open(Advice *advice, const Results *results, const AdviceOptions *options, Error *err);
// A view of the runs that give step times.
Results advice_timed_runs(const Results *results, const AdviceOptions *options);
bool advice_predict(Advice *advice, const Results *timed, Error *err);
void advice_free(Advice *advice);

// The timed run with the longest draft, whose settings stand for the scenario.
static inline const Result *scenario_example(const Scenario *scenario) {
    return &scenario->timed.items[scenario->timed.count - 1];
}

// Views: the scenarios' examples, and every run that the advice draws on.
Results advice_examples(const Advice *advice);
Results advice_sources(const Advice *advice);

// Groups the scenarios into deployments, and writes the engines' arguments for each.
void advice_deploy(Advice *advice);

// Appends the best draft length of each scenario to `out`, or every one. JSON and CSV have no room
// for warnings, which then go to `warnings`.
void advice_write(const Advice *advice, Format format, bool every_length, Text *out,
                  Text *warnings);
// Appends how far the advice is from each of the `measured` replays that it did not draw on.
bool advice_write_errors(const Advice *advice, const Results *measured, Format format, Text *out,
                         Error *err);
// The fields that a table shows of these results, as the keys of a new object.
json_t *advice_shown_fields(const Results *results);
