// Turns the drafter's picks into drafts.
#pragma once

#include "sim/spec/tasks/chance.h"

HOST_AND_DEVICE void begin_draft(const RoundArgs *args, int index) {
    args->state_owner[index] = args->requests[index].request_slot;
    args->choices.sampling[index] = args->requests[index].sampling;
    args->choices.previous[index] = args->requests[index].text[0];
}

// How many of the first `count` drafts equal `tokens`.
HOST_AND_DEVICE int matching_prefix(const int32_t *drafts, const int32_t *tokens, int count) {
    int matched = 0;
    while (matched < count && drafts[matched] == tokens[matched]) matched++;
    return matched;
}

// In a replay, a sampled draft is coupled to the recorded token until the first one differs.
HOST_AND_DEVICE bool draft_is_coupled(const RoundArgs *args, const RoundRequest *request) {
    int index = args->step - 1;
    return args->rule.sampled_drafts && args->rule.judge == JUDGE_RECORDED &&
           index < request->remaining && index + 1 < request->spans[PASS_VERIFY].row_count &&
           matching_prefix(request->drafts, request->text + 1, index) == index;
}

// With probability min(1, q(y) / p(y)).
HOST_AND_DEVICE bool draft_takes_recorded(const RoundArgs *args, const RoundRequest *request) {
    int index = args->step - 1;
    Odds odds = token_odds(args, request, index, request->text[args->step]);
    return round_uniform(request, PURPOSE_ACCEPT, index) * odds.target < odds.draft;
}

HOST_AND_DEVICE void plan_draft_draw(const RoundArgs *args, int index) {
    const RoundRequest *request = &args->requests[index];
    int draft = args->step - 1;
    Draw draw = {draft * args->choices.draft_stride + index, NO_ROW, 1,
                 round_uniform(request, PURPOSE_DRAFT, draft)};
    if (draft_is_coupled(args, request)) draw.removed_row = target_row(request, draft);
    args->choices.draws[index] = draw;
}

HOST_AND_DEVICE void take_draft(const RoundArgs *args, int index) {
    RoundRequest *request = &args->requests[index];
    bool recorded = draft_is_coupled(args, request) && draft_takes_recorded(args, request);
    args->choices.previous[index] = request->drafts[args->step - 1] =
        recorded ? request->text[args->step] : args->choices.picked[index];
    float least = args->rule.draft_confidence;
    if (least > 0 && args->choices.confidence[index] < least) {
        request->drafted = min_int(request->drafted, args->step - 1);
    }
}
