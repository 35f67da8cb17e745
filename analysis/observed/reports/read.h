// Reads an engine's report, whichever of its forms the file has. docs/faults.md lists them.
#pragma once

#include "analysis/observed/reports/prometheus.h"
#include "analysis/report/filter.h"
#include "traces/trace.h"

// Zeroed values are the defaults.
typedef struct {
    const Filter *where; // picks the run, if the report is a store
    ScrapeRule scrapes;
    int draft_length; // the user's, or 0
} ReportOptions;

// Errors name the file, and the line if there is one.
bool observed_read(Observed *observed, const char *path, ReportOptions options, Error *err);
// The counts that were recorded with the traces: their own, or else the scrapes in FILE.metrics.
bool observed_of_traces(Observed *observed, const TraceSet *traces, ReportOptions options,
                        Error *err);
