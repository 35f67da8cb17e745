// A step that runs chunks of prompts through target and drafter.
#pragma once

#include "sim/spec/pipeline.h"

// Returns with the device idle.
void prefill_run(Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step);
// After it: adds each first output token to its sequence's fit.
void prefill_measure_fit(const Pipeline *pipeline, const Chunk *chunks, int count);
