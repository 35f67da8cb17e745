#include "sim/spec/account.h"

static void count_rows(const RoundRequest *request, const int repeats[PASS_KINDS], StepRow *step) {
    int needed[PASS_KINDS] = {[PASS_DRAFT] = min_int(request->drafted, repeats[PASS_DRAFT]),
                              [PASS_VERIFY] = request->drafted + 1,
                              [PASS_CATCH_UP] = request->accepted + 1};
    for (PassKind pass = 0; pass < PASS_KINDS; pass++) {
        int computed = request->spans[pass].row_count * repeats[pass];
        step->filler_rows -= computed;
        step->padding_rows += max_int(computed - needed[pass], 0);
    }
    const Span *verify = &request->spans[PASS_VERIFY];
    *(verify->path == PATH_DECODE ? &step->decode_rows : &step->prefill_rows) += verify->row_count;
}

void account_round(const Speculator *speculator, int count, const Rows rows[PASS_KINDS],
                   StepRow *step) {
    const Exchange *exchange = speculator->exchange;
    int heads = rows[PASS_DRAFT].count ? speculator->setup.spec.draft_length : 0;
    int repeats[PASS_KINDS] = {[PASS_DRAFT] = max_int(heads - 1, 0),
                               [PASS_VERIFY] = 1,
                               [PASS_CATCH_UP] = rows[PASS_CATCH_UP].count > 0};
    for (PassKind pass = 0; pass < PASS_KINDS; pass++)
        step->rows += rows[pass].count * repeats[pass];
    step->filler_rows = step->rows;
    for (int i = 0; i < count; i++) {
        count_rows(&exchange->requests[i], repeats, step);
        step->context_tokens += exchange->requests[i].position + 1;
    }
    const Traffic *target = &speculator->target_traffic;
    int drafter_passes = repeats[PASS_DRAFT] + repeats[PASS_CATCH_UP];
    step->experts_touched = (double)exchange->target_experts / max_int(target->moe_layers, 1);
    step->floor_bytes =
        traffic_bytes(target, 1, exchange->target_experts, step->context_tokens) +
        traffic_bytes(&speculator->drafter_traffic, drafter_passes, exchange->drafter_experts,
                      step->context_tokens * drafter_passes);
    if (heads) step->floor_bytes += heads * weight_bytes(speculator->network.head);
}
