// The figures that a result's row may hold, beside its identity and settings.
#pragma once

#include "base/portable.h"

typedef struct {
    const char *name;
    const char *label, *unit; // for an axis: "round time", "us"; the unit may be ""
    bool timed; // differs between repeats: the row has their mean, with NAME_low and NAME_high
} Metric;

const Metric *metric_at(size_t index); // NULL after the last
const Metric *metric_find(const char *name);
