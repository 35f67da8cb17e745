// The runs that answer a question put to `advise`. They are stored, so each is done once.
#pragma once

#include "analysis/advise/advise.h"
#include "sim/cli/command.h"
#include "sim/experiment/resources.h"

// Whether the arguments ask for timings of their own.
bool asks_for_timings(const Arguments *arguments);

typedef struct {
    const Arguments *arguments;
    const Result *source; // the longest draft of the runs that give acceptance
    Text draft_lengths;   // to time, as a list
    int context;          // the traffic's mean over its decode steps
    bool served;          // requests arrive, and are served as an engine would
    Resources resources;
} Question;

// Needs question_close either way.
bool question_open(Question *question, const Arguments *arguments, const Results *acceptance,
                   Error *err);
// Each appends its runs' results.
bool question_time_steps(Question *question, Calibration *calibration, Results *timed, Error *err);
bool question_time_loads(Question *question, StepCost cost, Results *timed, Error *err);
void question_close(Question *question);
