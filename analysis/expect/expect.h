// The [expect] section of an experiment: lines of `name = statement`. See docs/analysis.md.
//
//   agree = padding=unpadded equals padding=padded
//   shows = padding=padded_stale differs from padding=padded where draft_length>1
//   costs = acceptance_length of padding=padded_stale is lower than padding=padded
//   sane  = acceptance_length is between 2 and 3 where draft_length=3
//   holds = acceptance_length is within 1% of baselines/results.h5
//   gate  = acceptance_length is no lower than baselines/results.h5 by 1% ignoring model
#pragma once

#include "analysis/report/results.h"
#include "base/text.h"

typedef struct Expectation Expectation;

// A zeroed value is empty.
typedef struct {
    Expectation *items;
    size_t count, capacity;
    json_t *replaced; // its keys are the settings given to expectations_excuse
} Expectations;

// Parses one line. A baseline's path is taken from the folder of `file`.
bool expectations_add(Expectations *all, const char *name, const char *statement, const char *file,
                      int line, Error *err);
// The user replaced this setting's values, so a line that selects by it and is left with no run is
// skipped, with a note.
void expectations_excuse(Expectations *all, const char *setting);
// Before any work: refuses an unknown setting or figure, a baseline that cannot be read, an
// expectation that matches no point, and a point with no partner. See results_add_planned.
bool expectations_check(const Expectations *all, const Results *planned, Error *err);
// Appends a verdict for each expectation to `out`, and counts those that do not hold. One that
// matches no result is an error.
bool expectations_evaluate(const Expectations *all, const Results *results, Text *out,
                           size_t *failed, Error *err);
void expectations_free(Expectations *all);
