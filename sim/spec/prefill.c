#include "sim/spec/prefill.h"

#include "base/clock.h"
#include "sim/spec/account.h"
#include "sim/spec/faults.h"
#include "sim/spec/tasks/chance.h"

enum { MARK_START, MARK_TARGET_DONE, MARK_DRAFTER };

static void add_chunk(Prefill *prefill, const Chunk *chunk) {
    Target *target = &prefill->pipeline->target;
    Sampler *sampler = &prefill->pipeline->sampler;
    RowBuffer *buffer = &target->rows;
    const Sequence *sequence = chunk->sequence;
    int first_row = buffer->built.count, rows = chunk->count + chunk->padding;
    target_expect(target, sequence, sequence->prefilled, rows, first_row);
    rows_add_span(buffer, sequence->request_slot, PATH_PREFILL);
    for (int i = 0, p = sequence->prefilled; i < rows; i++, p++) {
        int token = i < chunk->count ? sequence->text[p] : 0;
        rows_add(buffer, causal_row(target->cache.table, sequence->request_slot, token, p));
    }
    if (!chunk_ends_prompt(chunk)) return;
    int logits = prefill->verify_rows + prefill->ended;
    rows_keep(buffer, first_row + chunk->count - 1, logits);
    sampler->sampling[prefill->ended] = sequence->sampling;
    sampler->draws[prefill->ended++] =
        (Draw){logits, NO_ROW, 1, sample_uniform(sequence->key, sequence->prefill_end)};
}

void prefill_upload(Prefill *prefill) {
    Device *device = prefill->pipeline->device;
    RowBuffer *buffer = &prefill->pipeline->target.rows;
    const Sampler *sampler = &prefill->pipeline->sampler;
    prefill->verify_spans = buffer->built.span_count;
    prefill->verify_rows = buffer->built.count;
    for (int i = 0; i < prefill->count; i++) add_chunk(prefill, &prefill->chunks[i]);
    prefill->rows = rows_upload(buffer, device);
    if (!prefill->ended) return;
    device_upload(device, sampler->choices.sampling + prefill->verify_rows, sampler->sampling,
                  prefill->ended * sizeof(Sampling));
    device_upload(device, sampler->choices.draws + prefill->verify_rows, sampler->draws,
                  prefill->ended * sizeof(Draw));
}

bool prefill_queue_target(const Prefill *prefill) {
    const Pipeline *pipeline = prefill->pipeline;
    const Target *target = &pipeline->target;
    int logits = prefill->verify_rows + prefill->ended;
    target_queue(target, &prefill->rows, prefill->verify_rows,
                 &pipeline->device_exchange->target_experts);
    if (!logits) return false;
    op_copy_rows(pipeline->device, &(CopyRowsArgs){.input = target->forward.normed,
                                                   .output = target->last_states,
                                                   .to = row_buffer_destinations(&target->rows),
                                                   .rows = prefill->rows.count,
                                                   .width = target->model->config.hidden});
    return target_queue_logits(target, target->last_states, logits, NULL, pipeline->sampler.logits);
}

static void sample_first_tokens(const Sampler *sampler, int rows) {
    if (sampler->greedy) {
        sampler_queue_argmax(sampler, rows);
    } else {
        sampler_queue_distribution(sampler, rows);
        sampler_queue_draw(sampler, rows, sampler->choices.target, NULL);
    }
}

// A replay fetches them too, to cost the same.
static void take_first_tokens(const Prefill *prefill) {
    const Pipeline *pipeline = prefill->pipeline;
    const int32_t *token = pipeline->sampler.tokens;
    device_download(pipeline->device, pipeline->sampler.tokens,
                    pipeline->sampler.choices.picked + prefill->verify_rows,
                    prefill->ended * sizeof(int32_t));
    if (!pipeline->live) return;
    device_wait(pipeline->device);
    for (const Chunk *chunk = prefill->chunks; chunk < prefill->chunks + prefill->count; chunk++) {
        if (!chunk_ends_prompt(chunk)) continue;
        sequence_append(chunk->sequence, chunk->sequence->prefill_end, token++, 1, pipeline->ends);
    }
}

static Rows upload_drafter_rows(const Prefill *prefill) {
    const Pipeline *pipeline = prefill->pipeline;
    const Span *target_spans = pipeline->target.rows.built.spans + prefill->verify_spans;
    Drafter *drafter = pipeline->drafter;
    RowBuffer *buffer = &drafter->network.rows;
    const Rows *built = &buffer->built;
    rows_begin(buffer);
    for (int i = 0; i < prefill->count; i++) {
        const Chunk *chunk = &prefill->chunks[i];
        Sequence *sequence = chunk->sequence;
        drafter_add_text(drafter, sequence->request_slot, sequence->text, sequence->shared_tokens,
                         sequence->prefilled, chunk->count, target_spans[i].first_row);
        int last = built->count - 1;
        if (chunk_ends_prompt(chunk)) rows_keep(buffer, last, sequence->request_slot);
        faults_spoil_chunk(drafter->setup.spec->faults, chunk, buffer);
        sequence->first_site =
            (DraftSite){built->position[last], built->slot[last], built->visible[last]};
    }
    return rows_upload(buffer, pipeline->device);
}

void prefill_queue_drafter(const Prefill *prefill, int first_mark) {
    const Pipeline *pipeline = prefill->pipeline;
    if (prefill->ended) take_first_tokens(prefill);
    if (!drafter_is_network(pipeline->drafter)) return;
    Rows rows = upload_drafter_rows(prefill);
    profile_phase(pipeline->device, "prefill");
    device_mark(pipeline->device, first_mark);
    queue_observe(pipeline, &rows);
    device_mark(pipeline->device, first_mark + 1);
    profile_phase(pipeline->device, NULL);
}

double prefill_drafter_us(const Prefill *prefill, int first_mark) {
    if (!drafter_is_network(prefill->pipeline->drafter)) return 0;
    return device_microseconds_between(prefill->pipeline->device, first_mark, first_mark + 1);
}

void prefill_run(Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step) {
    Device *device = pipeline->device;
    Prefill prefill = {.pipeline = pipeline, .chunks = chunks, .count = count};
    double start = clock_seconds();
    *pipeline->exchange = (Exchange){0};
    device_upload(device, pipeline->device_exchange, pipeline->exchange, exchange_bytes(0));
    rows_begin(&pipeline->target.rows);
    prefill_upload(&prefill);
    profile_phase(device, "prefill");
    device_mark(device, MARK_START);
    if (prefill_queue_target(&prefill)) sample_first_tokens(&pipeline->sampler, prefill.ended);
    device_mark(device, MARK_TARGET_DONE);
    profile_phase(device, NULL);
    prefill_queue_drafter(&prefill, MARK_DRAFTER);
    device_download(device, pipeline->exchange, pipeline->device_exchange, exchange_bytes(0));
    device_wait(device);

    *step = (StepRow){.kind = "prefill",
                      .total_us = (clock_seconds() - start) * MICROSECONDS_PER_SECOND};
    step->verify_us = device_microseconds_between(device, MARK_START, MARK_TARGET_DONE);
    step->catch_up_us = prefill_drafter_us(&prefill, MARK_DRAFTER);
    account_prefill(pipeline, chunks, count, step);
}

void prefill_measure_fit(const Pipeline *pipeline, const Chunk *chunks, int count,
                         int verify_rows) {
    const Sampler *sampler = &pipeline->sampler;
    int rows = verify_rows;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const Sequence *sequence = chunk->sequence;
        if (chunk_ends_prompt(chunk))
            sampler->tokens[rows++] = sequence->text[sequence->prefill_end];
    }
    if (rows > verify_rows) sampler_probe(sampler, rows);
    const TokenStats *stats = sampler->stats + verify_rows;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (chunk_ends_prompt(chunk)) fit_add(&chunk->sequence->fit, stats++);
    }
}
