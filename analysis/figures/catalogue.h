// The charts that stored results allow. Each function appends those that it can fill.
#pragma once

#include "analysis/figures/chart.h"
#include "analysis/report/filter.h"

bool acceptance_charts(const Results *results, Charts *charts, Error *err);
bool latency_charts(const Results *results, Charts *charts, Error *err);
// Each strategy against its usual baseline, or all runs against `baseline` if it has conditions.
bool paired_charts(const Results *results, const Filter *baseline, Charts *charts, Error *err);
// The figures of the array `ys` against any setting or figure; with none, or a NULL `x`, the usual
// ones. `by` is as in pages_lay_out. It is an error if no run has both.
bool custom_chart(const Results *results, const char *x, const json_t *ys, const json_t *by,
                  Charts *charts, Error *err);

// Whether acceptance length alone would mislead, because some run has rounds with no draft.
bool any_skips_a_draft(const Results *results);
// The setting that a sweep most likely ran along; never NULL.
const char *usual_x(const Chart *chart);
