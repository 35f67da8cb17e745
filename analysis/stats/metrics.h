// The figures that a result's row may hold, beside its identity and settings.
#pragma once

#include "analysis/stats/statistics.h"
#include "base/json.h"

typedef struct {
    const char *name;
    const char *label, *unit; // for an axis: "round time", "us"; the unit may be ""
    bool timed; // differs between repeats: the row has their mean, with NAME_low and NAME_high
} Metric;

const Metric *metric_at(size_t index); // NULL after the last
const Metric *metric_find(const char *name);

// Each leaves out a value that is not finite. An estimate is NAME, NAME_low and NAME_high.
void put_figure(json_t *object, const char *name, double value);
void put_estimate(json_t *object, const char *name, Estimate estimate);
Estimate get_estimate(const json_t *object, const char *name); // NAN for what is absent
