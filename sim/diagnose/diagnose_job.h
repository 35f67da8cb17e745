// One engine report and its traces, from the settings to the diagnosis. The replays go through the
// runner, into a store of their own, so that a second diagnosis of the same text computes nothing.
#pragma once

#include "analysis/observed/diagnosis.h"
#include "sim/diagnose/engine_report.h"
#include "sim/experiment/runner.h"

// Replays that differ in one setting, whose value names each. A zeroed value is empty.
typedef struct {
    Hypothesis *items;
    size_t count;
    Record first;
    json_t *notes;
} Replays;

// Zeroed but for `sweep`, which the caller reads, it is empty.
typedef struct {
    Sweep sweep;
    Evidence evidence;
    char *engine;   // whose conventions the replays follow
    Replays faults; // the first is the correct one
    Diagnosis diagnosis;
} DiagnoseJob;

typedef struct {
    const char *const *faults; // values of the setting `fault`; none means the whole catalogue
    size_t fault_count;
    double near_ties;         // 0 follows the engine's dtype
    const char *engine_dtype; // NULL takes the report's
    Listener listener;
    Progress scan_progress;
} DiagnoseOptions;

// Refuses what it can before any replay.
bool diagnose_job_open(DiagnoseJob *diagnose_job, Resources *resources, ReportSource report,
                       const DiagnoseOptions *options, Error *err);
bool diagnose_job_run(DiagnoseJob *diagnose_job, Resources *resources,
                      const DiagnoseOptions *options, Error *err);
void diagnose_job_free(DiagnoseJob *diagnose_job);

double faults_missed_share(FaultSet faults); // see Hypothesis
