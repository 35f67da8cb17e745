// Counts and lengths of a trace file, by category. A zeroed summary is empty.
#pragma once

#include "analysis/stats/statistics.h"
#include "base/json.h"
#include "base/text.h"
#include "traces/trace.h"

typedef struct {
    Sample prompts, outputs;
} TraceLengths;

typedef struct {
    json_t *rows; // by category, an index into `categories`
    TraceLengths *categories, all;
    size_t capacity;
    Sample temperatures, arrivals;
    size_t lengths_only, with_rounds;
    double rounds, accepted;
} TraceSummary;

void trace_summary_add(TraceSummary *summary, const Trace *trace);
void trace_summary_write(TraceSummary *summary, Text *out);
void trace_summary_free(TraceSummary *summary);
