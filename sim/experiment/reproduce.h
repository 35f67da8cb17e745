// Runs a stored run's settings again, and compares. Nothing is stored.
#pragma once

#include "analysis/report/results.h"
#include "sim/experiment/study.h"
#include "sim/experiment/sweep.h"

typedef struct {
    size_t traces, differing_traces;
    double stored_length, new_length; // acceptance lengths
    json_t *differences; // by name, {"stored", "now"} for each setting or provenance that changed
} Reproduction;

// `sweep` holds the settings that the user replaced, and is given the stored ones. The caller
// releases `differences`, after a failure too.
bool reproduce_result(const Result *stored, Sweep *sweep, const Study *study, Progress progress,
                      Reproduction *outcome, Error *err);
