// One engine report and its traces, from the settings to the diagnosis. The replays go through the
// runner, into a store of their own, so that a second diagnosis of the same text computes nothing.
#pragma once

#include "analysis/observed/diagnosis.h"
#include "analysis/report/filter.h"
#include "sim/experiment/resources.h"
#include "sim/experiment/runner.h"

// Zeroed but for `sweep`, which the caller reads, it is empty.
typedef struct {
    Sweep sweep;
    Evidence evidence;
    Hypothesis *hypotheses;
    size_t count;
    Record correct; // the replay with no fault
    Diagnosis diagnosis;
} DiagnoseJob;

// Refuses what it can before any replay. With no `observed_path`, the traces carry the counts.
bool diagnose_job_open(DiagnoseJob *diagnose_job, Resources *resources, const char *observed_path,
                       const Filter *where, Error *err);

typedef struct {
    const char *const *faults; // values of the setting `fault`; none means the whole catalogue
    size_t fault_count;
    double near_ties;
    Listener listener;
    Progress scan_progress;
} DiagnoseOptions;

bool diagnose_job_run(DiagnoseJob *diagnose_job, Resources *resources,
                      const DiagnoseOptions *options, Error *err);
void diagnose_job_free(DiagnoseJob *diagnose_job);

// Whether a replay can only imitate what these faults do in an engine.
bool faults_are_approximate(FaultSet faults, bool on_saved_states);
