// Takes a scheduler's steps with no model: each lasts a second, and scripts decide acceptance.
#pragma once

#include "sim/engine/scheduler.h"
#include "sim/spec/rules.h"

// `rounds` has room for the batch.
static inline StepResult scripted_step(const Job *job, const StepBatch *batch,
                                       RoundRequest *rounds) {
    for (int i = 0; i < batch->decode_count; i++) {
        const Sequence *sequence = batch->decodes[i];
        RoundRequest *round = &rounds[i];
        round->remaining = sequence_remaining(sequence);
        round->drafted = sequence->verified_drafts;
        round->accepted = min_int(scripted_outcome(&job->spec, sequence),
                                  min_int(round->drafted, round->remaining));
    }
    return (StepResult){.row = {.total_us = 1e6}, .rounds = rounds};
}
