// The acceptance rules. Verify row i judges draft i, and its pick is the next token if it rejects.
#pragma once

#include "sim/spec/tasks/draft.h"
#include "sim/spec/tasks/rows.h"

#include <math.h>

// Sun et al. 2024: the weight after one more draft.
HOST_AND_DEVICE float next_block_weight(const RoundArgs *args, const RoundRequest *request,
                                        int index, float weight) {
    Odds odds = token_odds(args, request, index, request->drafts[index]);
    return weight * odds.target < odds.draft ? weight * odds.target / odds.draft : 1;
}

HOST_AND_DEVICE void plan_target_draw(const RoundArgs *args, int row) {
    RowOwner owner = row_owner(args, row);
    const RoundRequest *request = owner.request;
    Draw draw = {row, NO_ROW, 1, 0};
    if (request && !args->rule.sampled_drafts) {
        draw.uniform = sample_uniform(request->key, request->position + 1 + owner.offset);
    } else if (request) {
        draw.uniform = round_uniform(request, PURPOSE_RESIDUAL, owner.offset);
        if (owner.offset < request->drafted) {
            draw.removed_row = draft_row(args, request, owner.offset);
            for (int i = 0; args->rule.weighs_block && i < owner.offset; i++) {
                draw.weight = next_block_weight(args, request, i, draw.weight);
            }
        }
    }
    args->choices.draws[row] = draw;
}

// The longest prefix that passes its own test, though a shorter one may have failed.
HOST_AND_DEVICE int accepted_block(const RoundArgs *args, const RoundRequest *request) {
    int accepted = 0;
    float weight = 1;
    for (int length = 1; length <= request->drafted; length++) {
        weight = next_block_weight(args, request, length - 1, weight);
        float chance = weight;
        if (length < request->drafted && weight < 1) {
            float residual = args->choices.mass[target_row(request, length)];
            chance = residual / (residual + (1 - weight));
        }
        if (round_uniform(request, PURPOSE_ACCEPT, length - 1) < chance) accepted = length;
    }
    return accepted;
}

HOST_AND_DEVICE bool passes_typical(const RoundRule *rule, const TokenStats *stats) {
    float bar =
        fminf(rule->typical_threshold, rule->typical_alpha * expf(-stats->tempered_entropy));
    return expf(stats->tempered_logprob) > bar;
}

HOST_AND_DEVICE bool passes_relaxed(const RoundRule *rule, const TokenStats *stats) {
    return stats->rank < rule->relaxed_top_k &&
           expf(stats->logprob) >= expf(stats->top_logprob) - rule->relaxed_delta;
}

HOST_AND_DEVICE bool is_thinking(const RoundRule *rule, const RoundRequest *request, int index) {
    bool thinking = request->thinking;
    for (int i = 0; i < index; i++) thinking = thinking_after(rule, thinking, request->drafts[i]);
    return thinking;
}

HOST_AND_DEVICE bool draft_passes(const RoundArgs *args, const RoundRequest *request, int index) {
    int row = target_row(request, index), draft = request->drafts[index];
    switch (args->rule.judge) {
    case JUDGE_RECORDED: return draft == request->text[index + 1];
    case JUDGE_SCRIPTED: return index < request->scripted;
    case JUDGE_REJECTION: {
        Odds odds = token_odds(args, request, index, draft);
        return round_uniform(request, PURPOSE_ACCEPT, index) * odds.draft < odds.target;
    }
    case JUDGE_RELAXED:
        if (args->rule.thinking_only && !is_thinking(&args->rule, request, index)) break;
        return passes_relaxed(&args->rule, &args->choices.stats[row]);
    case JUDGE_TYPICAL:
        // Medusa's rule is the exact one when decoding is greedy.
        if (request->sampling.temperature == 0) break;
        return passes_typical(&args->rule, &args->choices.stats[row]);
    default: break;
    }
    return draft == args->choices.picked[row];
}

HOST_AND_DEVICE void emit_tokens(const RoundArgs *args, RoundRequest *request) {
    const int32_t *picked = args->choices.picked + target_row(request, 0);
    for (int i = 0; i < request->accepted; i++) {
        request->text[i + 1] = request->drafts[i];
        if (!args->rule.sampled_drafts && request->drafts[i] != picked[i])
            request->lenient |= 1u << i;
    }
    bool ended = request->accepted == request->remaining;
    request->text[request->accepted + 1] = ended ? 0 : picked[request->accepted];
}

HOST_AND_DEVICE void accept_drafts(const RoundArgs *args, int index) {
    RoundRequest *request = &args->requests[index];
    if (request->request_slot == NO_ROW) return;
    Judge judge = args->rule.judge;
    int accepted = 0;
    if (judge == JUDGE_BLOCK) {
        accepted = accepted_block(args, request);
    } else {
        while (accepted < request->drafted && draft_passes(args, request, accepted)) accepted++;
    }
    request->accepted = min_int(accepted, request->remaining);
    if (judge != JUDGE_RECORDED && judge != JUDGE_SCRIPTED) emit_tokens(args, request);
}
