// Turns specsim's step times into those of the user's engine, from a few steps measured there.
#pragma once

#include "analysis/report/results.h"

enum { MAX_ENGINE_STEPS = 1000 };

// A decode step as measured on the engine.
typedef struct {
    int batch_size, draft_length;
    int context; // tokens per request; 0 where the file does not say
    double step_us;
    double own_us; // specsim's time for the same step, once it is calibrated
} EngineStep;

// The engine's step takes scale * specsim's + step_us + draft_us * the draft length.
typedef struct {
    double scale, step_us, draft_us;
} StepCost;

static inline double step_cost_us(StepCost cost, double own_us, int draft_length) {
    return cost.scale * own_us + cost.step_us + cost.draft_us * draft_length;
}

// A zeroed value has no steps.
typedef struct {
    EngineStep *steps;
    size_t count, capacity;
    StepCost cost;
    double fit_error;      // the largest relative error over the steps
    double held_out_error; // the same when each is left out of the fit; NAN with too few steps
    bool lengths_differ;   // without which the cost of a draft cannot be told from a step's
} Calibration;

// Appends the steps of a CSV file, or of results that `vllm bench serve` saved.
bool calibration_read(Calibration *calibration, const char *path, Error *err);
// Finds specsim's time for each step among the timed runs, and fits the cost.
bool calibration_fit(Calibration *calibration, const Results *timed, Error *err);
void calibration_free(Calibration *calibration);

// Of a timed run. With fewer layers the drafter's share of a round is far too large, so this is the
// estimate at full depth.
Estimate full_round_us(const Result *run);
