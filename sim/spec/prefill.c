#include "base/clock.h"
#include "sim/spec/faults.h"
#include "sim/spec/outputs.h"
#include "sim/spec/phases.h"
#include "sim/spec/steps.h"
#include "sim/spec/tasks/chance.h"

enum { MARK_START, MARK_TARGET_DONE, MARK_DRAFTER_START, MARK_DRAFTER_DONE };

static bool ends_prompt(const Chunk *chunk) {
    return chunk->sequence->prefilled + chunk->count == chunk->sequence->prompt_length;
}

// Returns how many prompts end here. Each of those gets a row of logits, in order.
static int build_target_rows(Speculator *speculator, const Chunk *chunks, int count) {
    RowBuffer *buffer = &speculator->target_rows;
    int ended = 0;
    rows_begin(buffer);
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const Sequence *sequence = chunk->sequence;
        if (speculator->setup.drafter_only) {
            stage_saved_states(speculator, sequence, sequence->prefilled, chunk->count,
                               buffer->built.count);
        }
        rows_add_span(buffer, sequence->request_slot, PATH_PREFILL);
        for (int p = sequence->prefilled; p < sequence->prefilled + chunk->count; p++) {
            rows_add(buffer,
                     causal_row(&speculator->table, sequence->request_slot, sequence->text[p], p));
        }
        if (!ends_prompt(chunk)) continue;
        rows_keep(buffer, buffer->built.count - 1, ended);
        speculator->probes.sampling[ended] = sequence->sampling;
        speculator->probes.draws[ended] =
            (Draw){ended, NO_ROW, 1, sample_uniform(sequence->key, sequence->prompt_length)};
        ended++;
    }
    return ended;
}

static void queue_first_tokens(Speculator *speculator, int rows, int ended) {
    Device *device = speculator->device;
    const Forward *forward = &speculator->forward;
    const RoundChoices *choices = &speculator->round.choices;
    const Probes *probes = &speculator->probes;
    device_upload(device, choices->sampling, probes->sampling, ended * sizeof(Sampling));
    device_upload(device, choices->draws, probes->draws, ended * sizeof(Draw));
    op_copy_rows(device, &(CopyRowsArgs){.input = forward->normed,
                                         .output = speculator->last_states,
                                         .to = row_buffer_destinations(&speculator->target_rows),
                                         .rows = rows,
                                         .width = forward->config->hidden});
    forward_logits(forward, &speculator->setup.target->head, speculator->last_states, ended,
                   speculator->logits);
    queue_pick(speculator, ended, NULL);
    device_download(device, probes->tokens, choices->picked, ended * sizeof(int32_t));
}

static void take_first_tokens(Speculator *speculator, const Chunk *chunks, int count) {
    const int32_t *token = speculator->probes.tokens;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (!ends_prompt(chunk)) continue;
        append_tokens(speculator, chunk->sequence, chunk->sequence->prompt_length, token++, 1);
    }
}

static Rows upload_drafter_rows(Speculator *speculator, const Chunk *chunks, int count) {
    RowBuffer *buffer = &speculator->drafter_rows;
    const Rows *built = &buffer->built;
    rows_begin(buffer);
    for (int i = 0; i < count; i++) {
        const Sequence *sequence = chunks[i].sequence;
        network_add_text(&speculator->network, buffer, sequence->request_slot, sequence->text,
                         sequence->prefilled, chunks[i].count,
                         speculator->target_rows.built.spans[i].first_row);
        if (ends_prompt(&chunks[i]))
            rows_keep(buffer, buffer->built.count - 1, sequence->request_slot);
    }
    faults_spoil_prompt(speculator->setup.spec.faults, buffer);
    for (int i = 0; i < count; i++) {
        int last = built->spans[i].first_row + built->spans[i].row_count - 1;
        chunks[i].sequence->first_site =
            (DraftSite){built->position[last], built->slot[last], built->visible[last]};
    }
    return rows_upload(buffer, speculator->device);
}

static void measure_fit(Speculator *speculator, const Chunk *chunks, int count) {
    int row = 0;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        const Sequence *sequence = chunk->sequence;
        if (ends_prompt(chunk))
            speculator->probes.tokens[row++] = sequence->text[sequence->prompt_length];
    }
    probe_tokens(speculator, row);
    const TokenStats *stats = speculator->probes.stats;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (ends_prompt(chunk)) fit_add(&chunk->sequence->fit, stats++);
    }
}

// Each row sees itself and all before it. Call this before the sequences move on.
static double count_flops(const Speculator *speculator, const Chunk *chunks, int count) {
    double flops = 0;
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        double pairs = chunk->count * (chunk->sequence->prefilled + (chunk->count + 1) / 2.0);
        flops += traffic_flops(&speculator->target_traffic, chunk->count, pairs) +
                 traffic_flops(&speculator->drafter_traffic, chunk->count, pairs);
    }
    return flops;
}

static void account(const Speculator *speculator, const Rows *rows, StepRow *step) {
    const Exchange *exchange = speculator->exchange;
    const Traffic *target = &speculator->target_traffic;
    step->context_tokens = rows->prefill_context;
    step->prefill_rows = rows->count;
    step->rows += rows->count;
    step->experts_touched = (double)exchange->target_experts / max_int(target->moe_layers, 1);
    step->floor_bytes = traffic_bytes(target, 1, exchange->target_experts, step->context_tokens) +
                        traffic_bytes(&speculator->drafter_traffic, 1, exchange->drafter_experts,
                                      step->context_tokens);
    Device *device = speculator->device;
    step->verify_us = device_microseconds_between(device, MARK_START, MARK_TARGET_DONE);
    if (drafter_is_network(speculator->drafter)) {
        step->catch_up_us =
            device_microseconds_between(device, MARK_DRAFTER_START, MARK_DRAFTER_DONE);
    }
}

void prefill_run(Speculator *speculator, const Chunk *chunks, int count, StepRow *step) {
    Device *device = speculator->device;
    bool runs_target = !speculator->setup.drafter_only;
    double start = clock_seconds();
    int ended = build_target_rows(speculator, chunks, count);
    *step = (StepRow){.kind = "prefill", .requests = count, .tokens = ended};
    speculator->exchange->target_experts = speculator->exchange->drafter_experts = 0;
    device_upload(device, speculator->device_exchange, speculator->exchange, exchange_bytes(0));
    Rows rows = rows_upload(&speculator->target_rows, device);
    if (!runs_target) upload_saved_states(speculator, rows.count);
    profile_phase(device, "prefill");
    device_mark(device, MARK_START);
    queue_target(speculator, &rows);
    if (ended && runs_target) queue_first_tokens(speculator, rows.count, ended);
    device_mark(device, MARK_TARGET_DONE);
    if (ended && speculator->setup.live) {
        device_wait(device);
        take_first_tokens(speculator, chunks, count);
    }
    if (drafter_is_network(speculator->drafter)) {
        Rows drafter_rows = upload_drafter_rows(speculator, chunks, count);
        step->rows = drafter_rows.count;
        device_mark(device, MARK_DRAFTER_START);
        queue_observe(speculator, &drafter_rows);
        device_mark(device, MARK_DRAFTER_DONE);
    }
    profile_phase(device, NULL);
    device_download(device, speculator->exchange, speculator->device_exchange, exchange_bytes(0));
    device_wait(device);
    step->total_us = (clock_seconds() - start) * MICROSECONDS_PER_SECOND;

    account(speculator, &rows, step);
    step->prefill_flops = count_flops(speculator, chunks, count);
    if (ended && speculator->measures_fit) measure_fit(speculator, chunks, count);
    for (const Chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        chunk->sequence->prefilled += chunk->count;
        chunk->sequence->position = chunk->sequence->prefilled;
    }
}
