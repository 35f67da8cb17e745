// Counts what a finished round computed, wasted and read.
#pragma once

#include "sim/spec/speculator.h"

// `rows` has the shape of each pass, with a count of 0 for one that did not run.
void account_round(const Speculator *speculator, int count, const Rows rows[PASS_KINDS],
                   StepRow *step);
