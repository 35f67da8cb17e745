// Many proposals under way at once. The drafter computes, and its caller (a round, or a scan)
// supplies the rows and picks the drafts, so that both run the same `propose`.
#pragma once

#include "sim/model/forward.h"

// For one draft of `rows` proposals, from `first` on.
typedef struct {
    float *values;
    int first, rows, vocabulary;
    const int32_t *token_of; // optional: the target's token for each of the vocabulary
    bool own_confidence;     // the drafter has filled Drafting.confidence
} DraftLogits;

typedef struct Drafting Drafting;

struct Drafting {
    int length;              // K
    int count;               // of proposals; a scan drops those that no longer match
    const int32_t *kept;     // [count] which kept state each starts from
    const int32_t *previous; // [count] for a block: the token before the draft that is picked next
    float *confidence;       // [count] of that draft; NULL where nobody asks
    float *logits;           // room for `logit_rows` rows
    int logit_rows;
    int row_step; // products cost least on multiples of so many rows
    // Takes draft `step`, from 1.
    void (*pick)(Drafting *drafting, int step, const DraftLogits *logits);
    // The pass whose rows take draft `step` and predict the next; it has no rows if none is left.
    Pass (*next_pass)(Drafting *drafting, int step);
    // Or the one pass of a block for each proposal. All their logits fit, and none is dropped.
    Pass (*block_pass)(Drafting *drafting);
};
