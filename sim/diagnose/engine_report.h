// An engine's report on a job's traces, as `diagnose` and `explain --observed` read it.
#pragma once

#include "analysis/observed/evidence.h"
#include "analysis/observed/reports/read.h"
#include "sim/experiment/resources.h"

typedef struct {
    const char *path; // NULL takes the counts that were recorded with the traces
    const Filter *where;
    ScrapeRule scrapes;
} ReportSource;

// Matches the report to the traces of the sweep's first point, and puts the engine's draft length
// in the sweep, unless that gives one value.
bool engine_report_gather(Evidence *evidence, ReportSource source, Sweep *sweep,
                          Resources *resources, Error *err);
// Whether the user gave the setting, and one value of it.
bool sweep_states(const Sweep *sweep, const char *name);
