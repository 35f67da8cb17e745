// Computes and stores what a plan leaves to do, and reads the results back.
#pragma once

#include "analysis/report/results.h"
#include "sim/experiment/sweep_plan.h"

typedef struct {
    // Told the share of the work that is done, often; in the first run it starts again with each
    // phase. Returning false stops the sweep.
    bool (*progress)(double done, const char *label);
    void (*failure)(const char *message); // of one batch; the sweep goes on
} Listener;

typedef struct {
    size_t found, computed, failed; // this process's runs: stored earlier, stored now, not stored
    bool stopped;                   // by the listener
} Tally;

// Repeats are interleaved: every point runs once before any runs again. Fails only if the store
// does, as further work would be lost; the runs stored until then stay.
bool runner_run(SweepPlan *plan, const Listener *listener, Tally *tally, Error *err);

// Appends a result for each point whose repeats are all stored, in the sweep's order, and counts
// the other points. With `own_only`, other shards' points are left out of both.
bool runner_results(const SweepPlan *plan, bool own_only, Results *results, size_t *missing,
                    Error *err);
