// One round: draft, verify, accept, catch up. docs/replay.md has the rules.
#pragma once

#include "sim/spec/launcher.h"
#include "sim/spec/round_layout.h"

// What a run's rounds keep from one to the next.
typedef struct {
    Pipeline *pipeline;
    const SpecOptions *spec;
    RoundLayout layout;
    RoundArgs tasks; // what all tasks share
    Launcher launcher;
    DraftSite *sites; // the host's copy of tasks.sites, or NULL
} Rounds;

// With `keep_sites`, rounds report the drafter's row behind each draft.
void rounds_allocate(Rounds *rounds, Pool *pool, Pipeline *pipeline, const SpecOptions *spec,
                     RoundLayout layout, bool keep_sites);

// Any chunks of the batch join the target's pass. Returns with the device idle, and each decode's
// round in the pipeline's exchange.
void round_run(Rounds *rounds, const StepBatch *batch, StepRow *step);
// After it: adds the tokens emitted to their sequences' fits.
void round_measure_fit(const Rounds *rounds, const StepBatch *batch);
