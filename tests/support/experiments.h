// Small experiments in the scratch folder, for tests that run the program.
#pragma once

#include "tests/support/program.h"

// Untrained and with no MTP layer, so its experiments draft by ngram. A run takes milliseconds.
#define TINY_MODEL "tests/data/families/moonlight"

// An ini on the CPU with the store scratch_path("store"). `rest` goes on under [experiment].
const char *tiny_experiment(const char *name, const char *rest);    // with six repetitive traces
const char *bundled_experiment(const char *name, const char *rest); // with two short traces

// The JSON rows of a command that must have succeeded, valid to the end of the test.
const json_t *rows_of(Outcome outcome);
// The acceptance counts of each row, as text to compare.
const char *counts_of(const json_t *rows);
size_t stored_run_count(const char *store);
// "name=value", for --set.
const char *assignment(const char *name, const char *value);
