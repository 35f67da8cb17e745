// Runs chunks of prompts through target and drafter, in a step of their own or with a round.
#pragma once

#include "sim/spec/pipeline.h"

typedef struct {
    Pipeline *pipeline;
    const Chunk *chunks;
    int count;
    // prefill_upload sets these.
    int verify_spans, verify_rows; // of a round, which come first in the pass and in the logits
    int ended;                     // prompts; each has a row of logits
    Rows rows;                     // of the whole pass
} Prefill;

// A step of its own. Returns with the device idle.
void prefill_run(Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step);

// Its parts, in order. The first adds the chunks to the target's rows that were begun. Between the
// second and the third, the caller picks tokens from the logits. The last two use two marks.
void prefill_upload(Prefill *prefill);
bool prefill_queue_target(const Prefill *prefill); // false where it leaves no logits
void prefill_queue_drafter(const Prefill *prefill, int first_mark);
double prefill_drafter_us(const Prefill *prefill, int first_mark); // after a wait

// After the step: adds each token that a chunk emitted to its sequence's fit.
void prefill_measure_fit(const Pipeline *pipeline, const Chunk *chunks, int count, int verify_rows);
