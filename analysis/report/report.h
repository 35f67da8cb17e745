// Finished results as text for people and for programs. Each call appends to `out`.
#pragma once

#include "analysis/report/results.h"
#include "base/io/sheet.h"

// JSON is one row per line. Text, Markdown and LaTeX show only the settings that vary, and end with
// the rows' labels and warnings.
void report_results(const Results *results, Format format, Text *out);
// The same with a row for each category of each result. Of times, only a request's own rate is
// there.
void report_by_category(const Results *results, Format format, Text *out);
// The same with each kernel's latencies, read from the runs' files.
bool report_kernels(const Results *results, Format format, Text *out, Error *err);
// The rows' warnings alone, one per line, for standard error beside JSON or CSV.
void report_warnings(const Results *results, Text *out);

// For other tables of results.

enum { SHOWN_HASH_DIGITS = 8 };
#define CATEGORY_SPEED_NOTE "A category's speed is that of its own requests, over decode steps."

// Starts a line of the sheet with the row's values for the keys of `fields`, its labels and its
// time flags. A field's value, if it is text, is its heading.
void report_start_line(Sheet *sheet, const json_t *row, const json_t *fields);
// The same without the flags, for a table that has no times.
void report_start_counts(Sheet *sheet, const json_t *row, const json_t *fields);
// "2.74 [2.70, 2.78]", or the value alone where it has no interval; empty if it is NAN.
void report_estimate(Sheet *sheet, const char *heading, Estimate estimate, int decimals,
                     const char *suffix);
// What the labels mean, the warnings, and where the results come from.
void report_notes(const Results *results, Format format, Text *out);
// The first two of those alone.
void report_caveats(const Results *results, Format format, Text *out);
// Appends a row for each category. `pools` is as in result_categories.
void report_add_categories(const Result *result, const json_t *pools, json_t *rows);
// A result's identity, settings, provenance and caveats with no figure, for the caller to release.
json_t *report_bare_row(const Result *result);
