// The work of each phase of a round. It is only queued, and depends on nothing but the shape of
// `rows` and the draft length, so a graph can capture it.
#pragma once

#include "sim/spec/prefill.h"

typedef enum { PHASE_DRAFT, PHASE_VERIFY, PHASE_ACCEPT, PHASE_CATCH_UP, PHASE_COUNT } Phase;

typedef struct {
    const Pipeline *pipeline;
    const RoundArgs *tasks; // what all of a run's tasks share
    Rows rows;
    int draft_length;       // of the draft phase; 0 in the others
    const Prefill *prefill; // in a mixed step, which no graph captures; otherwise NULL
} PhaseWork;

const char *phase_name(Phase phase);
void phase_queue(Phase phase, const PhaseWork *work);
