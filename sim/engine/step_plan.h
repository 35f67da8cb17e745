// What the scheduler asks of a step, and what the executor answers.
#pragma once

#include "sim/spec/step.h"

// The sequence's pages from `first` on are new to it, and those from `first_empty` on hold nothing.
typedef struct {
    const Sequence *sequence;
    int first, first_empty;
} PageGrant;

// Why a round has fewer requests than batch_size.
typedef enum {
    SHORT_OF_NOTHING,
    SHORT_OF_PAGES,
    SHORT_OF_TRACES,
    SHORT_OF_BUDGET,
    SHORTAGE_KINDS
} Shortage;

typedef struct {
    double start_s;
    StepBatch batch;
    PageGrant *grants;
    int grant_count;
    Shortage shortage;
} StepPlan;

typedef struct {
    StepRow row;
    const RoundRequest *rounds; // by decode
    const DraftSite *sites;     // [decodes, MAX_DRAFT_LENGTH], or NULL
} StepResult;
