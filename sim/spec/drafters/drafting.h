// Many proposals under way at once. The drafter computes, and its caller (a round, or a scan)
// supplies the rows and picks the drafts, so that both run the same `propose`.
#pragma once

#include "sim/model/forward.h"

// For one draft of `rows` proposals, from `first` on.
typedef struct {
    const float *values;
    int first, rows, vocabulary;
} DraftLogits;

typedef struct Drafting Drafting;

struct Drafting {
    int length;          // K
    int count;           // of proposals; a scan drops those that no longer match
    const int32_t *kept; // [count] which kept state each starts from
    float *logits;       // room for `logit_rows` rows
    int logit_rows;
    int row_step; // products cost least on multiples of so many rows
    // Takes draft `step`, from 1.
    void (*pick)(Drafting *drafting, int step, const DraftLogits *logits);
    // The pass whose rows take draft `step` and predict the next; it has no rows if none is left.
    Pass (*next_pass)(Drafting *drafting, int step);
};
