// Finished results as text for people and for programs. Each call appends to `out`.
#pragma once

#include "analysis/results.h"
#include "base/text.h"

typedef enum { FORMAT_TEXT, FORMAT_JSON, FORMAT_CSV, FORMAT_MARKDOWN, FORMAT_LATEX } Format;

// JSON is one row per line. Text, Markdown and LaTeX show only the settings that vary, and end with
// the rows' labels and warnings.
void report_results(const Results *results, Format format, Text *out);
// The rows' warnings alone, one per line, for standard error beside JSON or CSV.
void report_warnings(const Results *results, Text *out);
