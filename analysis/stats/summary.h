// The figures of one run, computed from its tables when it is stored. analysis/stats/metrics.c
// defines each; one that the run cannot give is absent.
#pragma once

#include "analysis/stats/statistics.h"
#include "base/record.h"

// For the caller to release. Its `by_category` is a list with the acceptance figures of each.
json_t *summarise(const Record *record);

// The part that comes from the `steps` table and from the traces' clocks.
void summarise_timing(const Record *record, json_t *summary);

// Each leaves out a value that is not finite. An estimate is NAME, NAME_low and NAME_high.
void put_figure(json_t *object, const char *name, double value);
void put_estimate(json_t *object, const char *name, Estimate estimate);
Estimate get_estimate(const json_t *object, const char *name); // NAN for what is absent

// A cell of a numeric column of either type; NAN if the column is NULL or text.
double column_number(const Column *column, size_t row);
