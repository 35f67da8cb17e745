// What the scheduler asks of a step, and what the executor answers.
#pragma once

#include "sim/spec/step.h"

// The sequence's pages from `first` on are new.
typedef struct {
    const Sequence *sequence;
    int first;
} PageGrant;

// Why a round has fewer requests than batch_size.
typedef enum { SHORT_OF_NOTHING, SHORT_OF_PAGES, SHORT_OF_TRACES } Shortage;

typedef struct {
    double start_s;
    Sequence **decodes; // each takes a round
    int decode_count, draft_length;
    Chunk *chunks; // of prompts
    int chunk_count;
    PageGrant *grants;
    int grant_count;
    Shortage shortage;
} StepPlan;

typedef struct {
    StepRow row;
    const RoundRequest *rounds; // by decode
    const DraftSite *sites;     // [decodes, MAX_DRAFT_LENGTH], or NULL
} StepResult;
