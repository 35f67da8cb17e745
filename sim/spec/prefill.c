#include "sim/spec/prefill.h"

#include "base/clock.h"
#include "sim/spec/account.h"
#include "sim/spec/faults.h"
#include "sim/spec/tasks/chance.h"

enum { MARK_START, MARK_TARGET_DONE, MARK_DRAFTER_START, MARK_DRAFTER_DONE };

// Returns how many prompts end here. Each of those gets a row of logits, in order.
static int build_target_rows(Pipeline *pipeline, const Chunk *chunks, int count) {
    Target *target = &pipeline->target;
    RowBuffer *buffer = &target->rows;
    int ended = 0;
    rows_begin(buffer);
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const Sequence *sequence = chunk->sequence;
        target_expect(target, sequence, sequence->prefilled, chunk->count, buffer->built.count);
        rows_add_span(buffer, sequence->request_slot, PATH_PREFILL);
        for (int p = sequence->prefilled; p < sequence->prefilled + chunk->count; p++) {
            rows_add(buffer,
                     causal_row(target->cache.table, sequence->request_slot, sequence->text[p], p));
        }
        if (!chunk_ends_prompt(chunk)) continue;
        rows_keep(buffer, buffer->built.count - 1, ended);
        pipeline->sampler.sampling[ended] = sequence->sampling;
        pipeline->sampler.draws[ended] =
            (Draw){ended, NO_ROW, 1, sample_uniform(sequence->key, sequence->prompt_length)};
        ended++;
    }
    return ended;
}

static void queue_first_tokens(const Pipeline *pipeline, int rows, int ended) {
    Device *device = pipeline->device;
    const Target *target = &pipeline->target;
    const Sampler *sampler = &pipeline->sampler;
    const RoundChoices *choices = &sampler->choices;
    device_upload(device, choices->sampling, sampler->sampling, ended * sizeof(Sampling));
    device_upload(device, choices->draws, sampler->draws, ended * sizeof(Draw));
    op_copy_rows(device, &(CopyRowsArgs){.input = target->forward.normed,
                                         .output = target->last_states,
                                         .to = row_buffer_destinations(&target->rows),
                                         .rows = rows,
                                         .width = target->model->config.hidden});
    if (!target_queue_logits(target, target->last_states, ended, NULL, sampler->logits)) return;
    if (sampler->greedy) {
        sampler_queue_argmax(sampler, ended);
    } else {
        sampler_queue_distribution(sampler, ended);
        sampler_queue_draw(sampler, ended, choices->target, NULL);
    }
    device_download(device, sampler->tokens, choices->picked, ended * sizeof(int32_t));
}

static void take_first_tokens(const Pipeline *pipeline, const Chunk *chunks, int count) {
    device_wait(pipeline->device);
    const int32_t *token = pipeline->sampler.tokens;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (!chunk_ends_prompt(chunk)) continue;
        sequence_append(chunk->sequence, chunk->sequence->prompt_length, token++, 1,
                        pipeline->ends);
    }
}

static Rows upload_drafter_rows(const Pipeline *pipeline, const Chunk *chunks, int count) {
    Drafter *drafter = pipeline->drafter;
    RowBuffer *buffer = &drafter->network.rows;
    const Rows *built = &buffer->built;
    rows_begin(buffer);
    for (int i = 0; i < count; i++) {
        const Sequence *sequence = chunks[i].sequence;
        drafter_add_text(drafter, sequence->request_slot, sequence->text, sequence->prefilled,
                         chunks[i].count, pipeline->target.rows.built.spans[i].first_row);
        if (chunk_ends_prompt(&chunks[i]))
            rows_keep(buffer, built->count - 1, sequence->request_slot);
    }
    faults_spoil_prompt(drafter->setup.spec->faults, buffer);
    for (int i = 0; i < count; i++) {
        int last = built->spans[i].first_row + built->spans[i].row_count - 1;
        chunks[i].sequence->first_site =
            (DraftSite){built->position[last], built->slot[last], built->visible[last]};
    }
    return rows_upload(buffer, pipeline->device);
}

void prefill_run(Pipeline *pipeline, const Chunk *chunks, int count, StepRow *step) {
    Device *device = pipeline->device;
    bool observed = drafter_is_network(pipeline->drafter);
    double start = clock_seconds();
    int ended = build_target_rows(pipeline, chunks, count);
    *step = (StepRow){.kind = "prefill", .requests = count, .tokens = ended};
    *pipeline->exchange = (Exchange){0};
    device_upload(device, pipeline->device_exchange, pipeline->exchange, exchange_bytes(0));
    Rows rows = rows_upload(&pipeline->target.rows, device);
    profile_phase(device, "prefill");
    device_mark(device, MARK_START);
    target_queue(&pipeline->target, &rows, &pipeline->device_exchange->target_experts);
    if (ended) queue_first_tokens(pipeline, rows.count, ended);
    device_mark(device, MARK_TARGET_DONE);
    if (ended && pipeline->live) take_first_tokens(pipeline, chunks, count);
    if (observed) {
        Rows drafter_rows = upload_drafter_rows(pipeline, chunks, count);
        device_mark(device, MARK_DRAFTER_START);
        queue_observe(pipeline, &drafter_rows);
        device_mark(device, MARK_DRAFTER_DONE);
    }
    profile_phase(device, NULL);
    device_download(device, pipeline->exchange, pipeline->device_exchange, exchange_bytes(0));
    device_wait(device);
    step->total_us = (clock_seconds() - start) * MICROSECONDS_PER_SECOND;

    step->verify_us = device_microseconds_between(device, MARK_START, MARK_TARGET_DONE);
    if (observed) {
        step->catch_up_us =
            device_microseconds_between(device, MARK_DRAFTER_START, MARK_DRAFTER_DONE);
    }
    account_prefill(pipeline, chunks, count, step);
}

void prefill_measure_fit(const Pipeline *pipeline, const Chunk *chunks, int count) {
    const Sampler *sampler = &pipeline->sampler;
    int rows = 0;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const Sequence *sequence = chunk->sequence;
        if (chunk_ends_prompt(chunk))
            sampler->tokens[rows++] = sequence->text[sequence->prompt_length];
    }
    if (rows) sampler_probe(sampler, rows);
    const TokenStats *stats = sampler->stats;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (chunk_ends_prompt(chunk)) fit_add(&chunk->sequence->fit, stats++);
    }
}
