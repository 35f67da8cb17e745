// Counts what a finished step computed, wasted and read.
#pragma once

#include "sim/spec/pipeline.h"

// `rows` has the shape of each pass, with a count of 0 for one that did not run.
void account_round(const Pipeline *pipeline, int count, int draft_length,
                   const Rows rows[PASS_KINDS], StepRow *step);
// Before the sequences move on: chunks that joined a round, after it, or that ran alone.
void account_chunks(const Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step);
void account_prefill(const Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step);
