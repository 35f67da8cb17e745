// The two kinds of step. Each returns with the device idle and the sequences moved on.
#pragma once

#include "sim/spec/speculator.h"

// The next `count` tokens of a prompt.
typedef struct {
    Sequence *sequence;
    int count;
} Chunk;

void prefill_run(Speculator *speculator, const Chunk *chunks, int count, StepRow *step);

// Afterwards `speculator->exchange->requests` holds each sequence's round, and with keep_sites
// `speculator->sites` holds the rows behind its drafts.
void round_run(Speculator *speculator, Sequence *const *batch, int count, StepRow *step);
