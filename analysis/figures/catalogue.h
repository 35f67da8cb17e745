// The charts that stored results allow. Each function appends those that it can fill.
#pragma once

#include "analysis/figures/chart.h"
#include "analysis/report/filter.h"

bool acceptance_charts(const Results *results, Charts *charts, Error *err);
bool latency_charts(const Results *results, Charts *charts, Error *err);
// Each strategy against its usual baseline, or all runs against `baseline` if it has conditions.
bool paired_charts(const Results *results, const Filter *baseline, Charts *charts, Error *err);
// Any figure against any setting or figure; either may be NULL for the usual one. `by` is as in
// pages_lay_out. It is an error if no run has both.
bool custom_chart(const Results *results, const char *x, const char *y, const json_t *by,
                  Charts *charts, Error *err);

// Adds `figure` for each category of each result.
void chart_add_categories(Chart *chart, const Results *results, const char *figure);
// The setting that a sweep most likely ran along; never NULL.
const char *usual_x(const Chart *chart);
