#include "sim/spec/account.h"

static void count_rows(const RoundRequest *request, const int repeats[PASS_KINDS], bool block,
                       StepRow *step) {
    int needed[PASS_KINDS] = {[PASS_DRAFT] = block ? request->spans[PASS_DRAFT].row_count
                                                   : min_int(request->drafted, repeats[PASS_DRAFT]),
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

// Of the round's first `count` requests, in one pass.
static double cache_bytes(const Exchange *exchange, int count, const Traffic *traffic) {
    double bytes = 0;
    for (int i = 0; i < count; i++)
        bytes += traffic_cache_bytes(traffic, exchange->requests[i].position + 1);
    return bytes;
}

// One pass of the target, and one in which the drafter observes it, with `count` decoding requests.
static void count_bytes(const Pipeline *pipeline, int count, StepRow *step) {
    const Exchange *exchange = pipeline->exchange;
    const Traffic *target = &pipeline->target.traffic;
    step->experts_touched = (double)exchange->target_experts / max_int(target->moe_layers, 1);
    step->floor_bytes = traffic_weight_bytes(target, 1, exchange->target_experts) +
                        cache_bytes(exchange, count, target);
    if (!pipeline->drafter) return;
    const Traffic *observing = &pipeline->drafter->network.observing;
    step->floor_bytes += traffic_weight_bytes(observing, 1, exchange->observing_experts) +
                         cache_bytes(exchange, count, observing);
}

void account_round(const Pipeline *pipeline, int count, int draft_length,
                   const Rows rows[PASS_KINDS], StepRow *step) {
    const Exchange *exchange = pipeline->exchange;
    int heads = rows[PASS_DRAFT].count ? draft_length : 0;
    bool block = heads && pipeline->drafter->needs.block.drafts;
    int repeats[PASS_KINDS] = {[PASS_DRAFT] = block ? 1 : max_int(heads - 1, 0),
                               [PASS_VERIFY] = 1,
                               [PASS_CATCH_UP] = rows[PASS_CATCH_UP].count > 0};
    for (PassKind pass = 0; pass < PASS_KINDS; pass++)
        step->rows += rows[pass].count * repeats[pass];
    step->filler_rows = step->rows;
    for (int i = 0; i < count; i++) {
        count_rows(&exchange->requests[i], repeats, block, step);
        step->context_tokens += exchange->requests[i].position + 1;
    }
    count_bytes(pipeline, count, step);
    if (!heads) return;
    const Network *network = &pipeline->drafter->network;
    int passes = repeats[PASS_DRAFT];
    step->draft_floor_bytes =
        heads * network->head_bytes +
        traffic_weight_bytes(&network->drafting, passes, exchange->drafting_experts) +
        passes * cache_bytes(exchange, count, &network->drafting);
    step->floor_bytes += step->draft_floor_bytes;
}

void account_chunks(const Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step) {
    const Drafter *drafter = pipeline->drafter;
    const Traffic *passes[] = {&pipeline->target.traffic,
                               drafter ? &drafter->network.observing : &(Traffic){0}};
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        int before = chunk->sequence->prefilled, context = before + chunk->count;
        step->requests++;
        step->tokens += chunk_ends_prompt(chunk);
        step->context_tokens += context;
        step->rows += chunk->count + chunk->padding;
        step->prefill_rows += chunk->count + chunk->padding;
        step->padding_rows += chunk->padding;
        for (size_t i = 0; i < COUNT_OF(passes); i++) {
            step->prefill_flops += traffic_flops(passes[i], before, chunk->count);
            step->floor_bytes += traffic_cache_bytes(passes[i], context);
        }
    }
    if (drafter) step->rows += drafter->network.rows.built.count;
}

void account_prefill(const Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step) {
    count_bytes(pipeline, 0, step);
    account_chunks(pipeline, chunks, count, step);
}
