// A round's random numbers and probabilities.
#pragma once

#include "base/random.h"
#include "sim/spec/tasks/round_args.h"

typedef enum {
    PURPOSE_SAMPLE,
    PURPOSE_DRAFT,
    PURPOSE_ACCEPT,
    PURPOSE_RESIDUAL,
    PURPOSE_SCRIPT,
} Purpose;

HOST_AND_DEVICE float keyed_uniform(uint64_t key, Purpose purpose, int round_start, int position) {
    uint64_t place = (uint64_t)(uint32_t)round_start << 32 | (uint32_t)position;
    return random_uniform(random_key(random_key(key, (uint64_t)purpose), place));
}

// The target's own sample of a position ignores the round, so that under the exact rule every
// drafter gives the same text.
HOST_AND_DEVICE float sample_uniform(uint64_t key, int position) {
    return keyed_uniform(key, PURPOSE_SAMPLE, 0, position);
}

// For the token that draft `index` stands for.
HOST_AND_DEVICE float round_uniform(const RoundRequest *request, Purpose purpose, int index) {
    return keyed_uniform(request->key, purpose, request->position, request->position + 1 + index);
}

HOST_AND_DEVICE int target_row(const RoundRequest *request, int index) {
    return request->spans[PASS_VERIFY].first_row + index;
}

HOST_AND_DEVICE int draft_row(const RoundArgs *args, const RoundRequest *request, int index) {
    return index * args->choices.draft_stride + (int)(request - args->requests);
}

// p and q of one token.
typedef struct {
    float target, draft;
} Odds;

HOST_AND_DEVICE Odds token_odds(const RoundArgs *args, const RoundRequest *request, int index,
                                int token) {
    const RoundChoices *choices = &args->choices;
    Odds odds = {
        choices->target[(int64_t)target_row(request, index) * choices->vocabulary + token],
        choices->draft[(int64_t)draft_row(args, request, index) * choices->vocabulary + token]};
    return odds;
}
