#include "sim/spec/round.h"

#include "base/clock.h"
#include "sim/spec/account.h"
#include "sim/spec/coupling.h"
#include "sim/spec/faults.h"
#include "sim/spec/padding.h"
#include "sim/spec/rules.h"

#include <string.h>

typedef struct {
    Rounds *rounds;
    Pipeline *pipeline;
    Sequence *const *batch;
    RoundRequest *requests; // the host's
    int count;
    int draft_length; // 0 in a step that does not speculate
    Prefill *prefill; // in a mixed step
    RoundLayout layout;
    Rows rows[PASS_KINDS];
    double untimed_seconds; // work that a serving engine does not do
    double stated_us;       // and work that it does, but that was not done here
    StepRow *step;
} Round;

void rounds_allocate(Rounds *rounds, Pool *pool, Pipeline *pipeline, const SpecOptions *spec,
                     RoundLayout layout, bool keep_sites) {
    *rounds = (Rounds){.pipeline = pipeline,
                       .spec = spec,
                       .layout = layout,
                       .launcher = {.device = pool->device, .graphs = layout.bucketed}};
    const Drafter *drafter = pipeline->drafter;
    RoundArgs *tasks = &rounds->tasks;
    if (keep_sites && drafter_is_network(drafter)) {
        int sites = pipeline->target.forward.setup.spans * MAX_DRAFT_LENGTH;
        tasks->sites = POOL_NEW(pool, DraftSite, sites);
        rounds->sites = STAGING_NEW(pool, DraftSite, sites);
    }
    if (!pipeline->device_exchange) return; // the pool only counts, or has failed
    tasks->requests = pipeline->device_exchange->requests;
    tasks->pages = block_table_view(pipeline->target.cache.table);
    tasks->padding = padding_of(spec->padding);
    tasks->rule = rule_for(spec, pipeline->live);
    tasks->choices = pipeline->sampler.choices;
    faults_spoil_round(spec->faults, tasks);
    if (!drafter_is_network(drafter)) return;
    tasks->shift = drafter->needs.shift;
    tasks->block = drafter->needs.block;
    if (tasks->block.drafts) tasks->padding.writes_rejected = false;
    tasks->state_owner = row_buffer_destinations(&drafter->network.rows);
}

static size_t round_bytes(const Round *round) {
    return exchange_bytes(layout_requests(&round->layout, round->count));
}

static void describe_requests(Round *round) {
    const Rounds *rounds = round->rounds;
    memset(round->pipeline->exchange, 0, round_bytes(round));
    round->pipeline->exchange->live_requests = round->count;
    for (int i = round->count; i < layout_requests(&round->layout, round->count); i++) {
        round->requests[i].request_slot = NO_ROW;
        round->requests[i].sampling.top_p = 1;
    }
    for (int i = 0; i < round->count; i++) {
        Sequence *sequence = round->batch[i];
        RoundRequest *request = &round->requests[i];
        request->key = sequence->key;
        request->sampling = sequence->sampling;
        request->request_slot = sequence->request_slot;
        request->position = sequence->position;
        request->remaining = sequence_remaining(sequence);
        request->last_rejected = sequence->last_rejected;
        request->drafted = sequence->verified_drafts;
        memcpy(request->text, sequence->text + sequence->position,
               (round->draft_length + 2) * sizeof(int32_t));
        if (rounds->tasks.rule.thinking_only)
            request->thinking = rule_is_thinking(&rounds->tasks.rule, sequence);
        if (rounds->tasks.rule.judge == JUDGE_SCRIPTED) {
            request->scripted = scripted_outcome(rounds->spec, sequence);
        }
    }
}

static History history_of(const Sequence *sequence) {
    return (History){sequence->index, sequence->text, sequence->prompt_length, sequence->position};
}

static void draft_on_host(Round *round) {
    const Drafter *drafter = round->pipeline->drafter;
    const SpecOptions *spec = round->rounds->spec;
    double start = clock_seconds();
    for (int i = 0; i < round->count; i++) {
        RoundRequest *request = &round->requests[i];
        History history = history_of(round->batch[i]);
        request->drafted =
            drafter->type->look_up(drafter, &history, request->drafted, request->drafts);
    }
    if (drafter_has(spec, TRAIT_FILE))
        round->stated_us = spec->draft_cost_us + spec->draft_token_cost_us * round->draft_length;
    round->step->draft_us = (clock_seconds() - start) * MICROSECONDS_PER_SECOND + round->stated_us;
}

// Lays a pass out from what the host knows now.
static void shape_pass(Round *round, PassKind pass) {
    const Pipeline *pipeline = round->pipeline;
    const RoundArgs *tasks = &round->rounds->tasks;
    int draft_rows = tasks->block.drafts ? tasks->block.lead_rows + round->draft_length : 1;
    bool compact = pass == PASS_CATCH_UP && tasks->padding.waits;
    for (int i = 0; i < round->count; i++) {
        RoundRequest *request = &round->requests[i];
        int extra_rows = compact ? request->accepted : request->drafted;
        request->spans[pass].row_count = pass == PASS_DRAFT ? draft_rows : 1 + extra_rows;
    }
    int ahead = pass == PASS_VERIFY ? 0 : tasks->shift;
    if (pass == PASS_DRAFT)
        ahead += 2 * round->rounds->spec->draft_length; // the steps, and stale lengths
    round->rows[pass] = row_buffer_view(pass == PASS_VERIFY ? &pipeline->target.rows
                                                            : &pipeline->drafter->network.rows);
    lay_out(&round->layout, round->requests, round->count, pass, ahead, &round->rows[pass]);
    if (pass == PASS_VERIFY && round->prefill)
        round->rows[pass].live = &pipeline->device_exchange->verify_rows;
    for (int i = 0; pass == PASS_VERIFY && i < round->count; i++) {
        const Span *span = &round->requests[i].spans[pass];
        target_expect(&pipeline->target, round->batch[i], round->requests[i].position,
                      span->row_count, span->first_row);
    }
}

static PhaseWork work_of(const Round *round, Phase phase) {
    const Rows *verify = &round->rows[PASS_VERIFY];
    const Rows rows[PHASE_COUNT] = {
        [PHASE_DRAFT] = round->rows[PASS_DRAFT],
        [PHASE_VERIFY] = *verify,
        [PHASE_ACCEPT] = {.count = verify->count, .span_count = verify->span_count},
        [PHASE_CATCH_UP] = round->rows[PASS_CATCH_UP]};
    return (PhaseWork){round->pipeline, &round->rounds->tasks, rows[phase],
                       phase == PHASE_DRAFT ? round->draft_length : 0, round->prefill};
}

static void run_phase(Round *round, Phase phase) {
    PhaseWork work = work_of(round, phase);
    launcher_queue_timed(&round->rounds->launcher, phase, &work);
}

// Captures come first, while the device is idle, so that their time can be left out.
static void send(Round *round, Phase first_phase) {
    const Pipeline *pipeline = round->pipeline;
    for (Phase phase = first_phase; phase < PHASE_COUNT; phase++) {
        PhaseWork work = work_of(round, phase);
        launcher_capture(&round->rounds->launcher, phase, &work);
    }
    device_upload(pipeline->device, pipeline->device_exchange, pipeline->exchange,
                  round_bytes(round));
}

static void receive(Round *round) {
    const Pipeline *pipeline = round->pipeline;
    device_download(pipeline->device, pipeline->exchange, pipeline->device_exchange,
                    round_bytes(round));
    device_wait(pipeline->device);
}

// The wait that padding avoids: the host needs the device's counts to shape the next pass.
static void reshape_after_wait(Round *round, PassKind pass, Phase phase) {
    double start = clock_seconds();
    receive(round);
    round->step->host_wait_us += (clock_seconds() - start) * MICROSECONDS_PER_SECOND;
    shape_pass(round, pass);
    send(round, phase);
}

// Replayed rejection sampling couples drafts to the recorded text, for which it needs p first.
static void score_recorded_text(Round *round) {
    for (int i = 0; i < round->count; i++) {
        RoundRequest *request = &round->requests[i];
        memcpy(request->drafts, request->text + 1, request->drafted * sizeof(int32_t));
    }
    send(round, PHASE_VERIFY);
    double start = clock_seconds();
    PhaseWork work = work_of(round, PHASE_VERIFY);
    launcher_queue(&round->rounds->launcher, PHASE_VERIFY, &work);
    sampler_queue_distribution(&round->pipeline->sampler, work.rows.count);
    device_wait(round->pipeline->device);
    round->untimed_seconds += clock_seconds() - start;
}

static bool samples_on_host(const Round *round) {
    const Pipeline *pipeline = round->pipeline;
    return round->draft_length > 0 && round->rounds->spec->acceptance == ACCEPTANCE_REJECTION &&
           pipeline->drafter->needs.has_recorded_q && !pipeline->live && !pipeline->sampler.greedy;
}

static void sample_on_host(Round *round) {
    const Drafter *drafter = round->pipeline->drafter;
    score_recorded_text(round);
    double start = clock_seconds();
    for (int i = 0; i < round->count; i++) {
        RoundRequest *request = &round->requests[i];
        History history = history_of(round->batch[i]);
        // Scoring took their place.
        drafter->type->look_up(drafter, &history, request->drafted, request->drafts);
        if (request->drafted == 0 || request->sampling.temperature == 0) continue;
        couple_drafts(&round->pipeline->sampler, request,
                      drafter->type->odds(drafter, &history).recorded_q);
    }
    round->untimed_seconds += clock_seconds() - start;
}

// The device fills in the verify rows, which the host only lays out before the chunks'.
static void join_chunks(Round *round) {
    RowBuffer *buffer = &round->pipeline->target.rows;
    rows_begin(buffer);
    for (const RoundRequest *request = round->requests; request < round->requests + round->count;
         request++) {
        const Span *span = &request->spans[PASS_VERIFY];
        rows_add_span(buffer, span->request_slot, span->path);
        for (int i = 0; i < span->row_count; i++) {
            rows_add(buffer, (Row){.visible = request->position + i + 1});
            rows_keep(buffer, span->first_row + i, span->first_row + i);
        }
    }
    prefill_upload(round->prefill);
}

static void run_phases(Round *round) {
    const RoundRule *rule = &round->rounds->tasks.rule;
    bool waits = round->rounds->tasks.padding.waits;
    bool network = drafter_is_network(round->pipeline->drafter);
    bool network_drafts = network && round->draft_length > 0;

    if (!network && round->draft_length > 0) draft_on_host(round);
    if (network_drafts) shape_pass(round, PASS_DRAFT);
    shape_pass(round, PASS_VERIFY);
    if (network && !waits) shape_pass(round, PASS_CATCH_UP);
    if (network_drafts && rule->sampled_drafts && rule->judge == JUDGE_RECORDED)
        score_recorded_text(round);
    if (samples_on_host(round)) sample_on_host(round);
    send(round, PHASE_DRAFT);

    if (network_drafts) run_phase(round, PHASE_DRAFT);
    if (network_drafts && waits && rule->draft_confidence > 0)
        reshape_after_wait(round, PASS_VERIFY, PHASE_VERIFY);
    if (round->prefill) join_chunks(round);
    run_phase(round, PHASE_VERIFY);
    run_phase(round, PHASE_ACCEPT);
    if (network && waits) reshape_after_wait(round, PASS_CATCH_UP, PHASE_CATCH_UP);
    if (network) run_phase(round, PHASE_CATCH_UP);
    if (round->prefill) prefill_queue_drafter(round->prefill, round->rounds->launcher.marks);
    receive(round);
}

static void take_tokens(const Pipeline *pipeline, Sequence *sequence, RoundRequest *request) {
    sequence_append(sequence, sequence->position + 1, request->text + 1, request->accepted + 1,
                    pipeline->ends);
    // Drafts after an end-of-text token are past the end, as they would be in a replay.
    request->remaining = sequence_remaining(sequence);
    request->accepted = min_int(request->accepted, request->remaining);
}

// A catch-up notes the row behind the next d1, which changes places with the one behind this d1.
static void read_sites(const Round *round) {
    DraftSite *sites = round->rounds->sites;
    device_download(round->pipeline->device, sites, round->rounds->tasks.sites,
                    round->count * MAX_DRAFT_LENGTH * sizeof(DraftSite));
    device_wait(round->pipeline->device);
    for (int i = 0; i < round->count && !round->rounds->tasks.block.drafts; i++) {
        DraftSite next = sites[i * MAX_DRAFT_LENGTH];
        sites[i * MAX_DRAFT_LENGTH] = round->batch[i]->first_site;
        round->batch[i]->first_site = next;
    }
}

void round_run(Rounds *rounds, const StepBatch *batch, StepRow *step) {
    Pipeline *pipeline = rounds->pipeline;
    bool mixed = batch->chunk_count > 0;
    Prefill prefill = {.pipeline = pipeline, .chunks = batch->chunks, .count = batch->chunk_count};
    Round round = {.rounds = rounds,
                   .pipeline = pipeline,
                   .batch = batch->decodes,
                   .requests = pipeline->exchange->requests,
                   .count = batch->decode_count,
                   .draft_length = batch->draft_length,
                   .prefill = mixed ? &prefill : NULL,
                   .layout = rounds->layout,
                   .step = step};
    if (mixed) round.layout.bucketed = false;
    *step = (StepRow){.kind = mixed ? "mixed" : "decode", .requests = round.count};
    double start = clock_seconds();
    launcher_begin_round(&rounds->launcher);
    describe_requests(&round);
    run_phases(&round);
    for (int i = 0; i < round.count; i++) {
        if (pipeline->live) take_tokens(pipeline, round.batch[i], &round.requests[i]);
        step->tokens += round_emitted(&round.requests[i]);
    }
    double untimed = round.untimed_seconds + rounds->launcher.capture_seconds;
    step->total_us =
        (clock_seconds() - start - untimed) * MICROSECONDS_PER_SECOND + round.stated_us;

    launcher_read_times(&rounds->launcher, step);
    account_round(pipeline, round.count, round.draft_length, round.rows, step);
    if (mixed) {
        step->catch_up_us += prefill_drafter_us(&prefill, rounds->launcher.marks);
        account_chunks(pipeline, batch->chunks, batch->chunk_count, step);
    }
    if (rounds->sites) read_sites(&round);
}

void round_measure_fit(const Rounds *rounds, const StepBatch *batch) {
    const Sampler *sampler = &rounds->pipeline->sampler;
    const RoundRequest *requests = rounds->pipeline->exchange->requests;
    int rows = 0;
    for (int i = 0; i < batch->decode_count; i++) {
        for (int row = 0; row < requests[i].spans[PASS_VERIFY].row_count; row++) {
            sampler->tokens[rows++] = requests[i].text[row + 1];
        }
    }
    sampler_probe(sampler, rows);
    for (int i = 0; i < batch->decode_count; i++) {
        const TokenStats *stats = sampler->stats + requests[i].spans[PASS_VERIFY].first_row;
        for (int row = 0; row < round_emitted(&requests[i]); row++)
            fit_add(&batch->decodes[i]->fit, stats + row);
    }
    prefill_measure_fit(rounds->pipeline, batch->chunks, batch->chunk_count, rows);
}
