// One round, from the host's side: draft, verify, accept, catch up. See docs/replay.md.
#include "base/clock.h"
#include "sim/spec/account.h"
#include "sim/spec/outputs.h"
#include "sim/spec/phases.h"
#include "sim/spec/rules.h"
#include "sim/spec/steps.h"

#include <string.h>

typedef struct {
    Speculator *speculator;
    Sequence *const *batch;
    RoundRequest *requests; // the host's
    int count;
    int draft_length; // 0 in a step that does not speculate
    Rows rows[PASS_KINDS];
    int first_mark[PHASE_COUNT]; // each phase ends at the next mark; -1 if it did not run
    int marks;
    bool just_marked;       // nothing was queued since the last mark
    double untimed_seconds; // work that a serving engine does not do in its steps
    StepRow *step;
} Round;

static void describe_requests(Round *round) {
    const Speculator *speculator = round->speculator;
    int with_fillers = layout_requests(&speculator->layout, round->count);
    memset(speculator->exchange, 0, exchange_bytes(with_fillers));
    for (int i = round->count; i < with_fillers; i++) {
        round->requests[i].request_slot = NO_ROW;
        round->requests[i].sampling.top_p = 1;
    }
    for (int i = 0; i < round->count; i++) {
        const Sequence *sequence = round->batch[i];
        RoundRequest *request = &round->requests[i];
        request->key = sequence->key;
        request->sampling = sequence->sampling;
        request->request_slot = sequence->request_slot;
        request->position = sequence->position;
        request->remaining = sequence_remaining(sequence);
        request->last_rejected = sequence->last_rejected;
        request->drafted = round->draft_length;
        memcpy(request->text, sequence->text + sequence->position,
               (round->draft_length + 2) * sizeof(int32_t));
        if (speculator->round.rule.judge == JUDGE_SCRIPTED) {
            request->scripted = scripted_outcome(&speculator->setup.spec.accept_rates, sequence);
        }
    }
}

static void propose_on_host(Round *round) {
    const Speculator *speculator = round->speculator;
    double start = clock_seconds();
    for (int i = 0; i < round->count; i++) {
        const Sequence *sequence = round->batch[i];
        History history = {sequence->index, sequence->text, sequence->prompt_length,
                           sequence->position};
        round->requests[i].drafted = speculator->drafter->propose(
            speculator->drafter_state, &history, round->draft_length, round->requests[i].drafts);
    }
    round->step->draft_us = (clock_seconds() - start) * MICROSECONDS_PER_SECOND;
}

// Lays a pass out from what the host knows now.
static void shape_pass(Round *round, PassKind pass) {
    const Speculator *speculator = round->speculator;
    bool compact = pass == PASS_CATCH_UP && speculator->round.padding.waits;
    for (int i = 0; i < round->count; i++) {
        RoundRequest *request = &round->requests[i];
        int extra_rows = compact ? request->accepted : request->drafted;
        request->spans[pass].row_count = pass == PASS_DRAFT ? 1 : 1 + extra_rows;
    }
    int ahead = pass == PASS_VERIFY ? 0 : speculator->round.shift;
    if (pass == PASS_DRAFT) ahead += 2 * round->draft_length; // the steps, and stale lengths
    round->rows[pass] =
        row_buffer_view(pass == PASS_VERIFY ? &speculator->target_rows : &speculator->drafter_rows);
    lay_out(&speculator->layout, round->requests, round->count, pass, ahead, &round->rows[pass]);
}

static Rows rows_of(const Round *round, Phase phase) {
    if (phase == PHASE_DRAFT) return round->rows[PASS_DRAFT];
    if (phase == PHASE_CATCH_UP) return round->rows[PASS_CATCH_UP];
    Rows rows = round->rows[PASS_VERIFY];
    if (phase == PHASE_VERIFY) return rows;
    return (Rows){.count = rows.count, .span_count = rows.span_count};
}

// NULL where the phase runs without one.
static Graph *graph_of(Round *round, Phase phase) {
    Speculator *speculator = round->speculator;
    Rows rows = rows_of(round, phase);
    if (!speculator->setup.graphs || speculator->eager || rows.count == 0) return NULL;
    Graph **graph = graph_cache_entry(&speculator->graphs, phase, &rows);
    if (!*graph) {
        double start = clock_seconds();
        graph_begin(speculator->device);
        phase_queue(speculator, phase, &rows);
        *graph = graph_end(speculator->device);
        round->untimed_seconds += clock_seconds() - start;
    }
    return *graph;
}

static void queue_phase(Round *round, Phase phase) {
    Graph *graph = graph_of(round, phase);
    Rows rows = rows_of(round, phase);
    if (graph) {
        graph_launch(round->speculator->device, graph);
    } else {
        phase_queue(round->speculator, phase, &rows);
    }
}

static void run_phase(Round *round, Phase phase) {
    Device *device = round->speculator->device;
    if (!round->just_marked) device_mark(device, round->marks++);
    round->first_mark[phase] = round->marks - 1;
    profile_phase(device, phase_name(phase));
    queue_phase(round, phase);
    profile_phase(device, NULL);
    device_mark(device, round->marks++);
    round->just_marked = true;
}

static size_t round_bytes(const Round *round) {
    return exchange_bytes(layout_requests(&round->speculator->layout, round->count));
}

// Captures come first, while the device is idle, so that their time can be left out.
static void send(Round *round, Phase first_phase) {
    Speculator *speculator = round->speculator;
    for (Phase phase = first_phase; phase < PHASE_COUNT; phase++) graph_of(round, phase);
    device_upload(speculator->device, speculator->device_exchange, speculator->exchange,
                  round_bytes(round));
    round->just_marked = false;
}

static void receive(Round *round) {
    Speculator *speculator = round->speculator;
    device_download(speculator->device, speculator->exchange, speculator->device_exchange,
                    round_bytes(round));
    device_wait(speculator->device);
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
    double start = clock_seconds(), untimed = round->untimed_seconds;
    for (int i = 0; i < round->count; i++) {
        RoundRequest *request = &round->requests[i];
        memcpy(request->drafts, request->text + 1, request->drafted * sizeof(int32_t));
    }
    send(round, PHASE_VERIFY);
    queue_phase(round, PHASE_VERIFY);
    queue_target_distribution(round->speculator, round->rows[PASS_VERIFY].count);
    device_wait(round->speculator->device);
    round->untimed_seconds = untimed + clock_seconds() - start;
}

static void supply_saved_states(Round *round) {
    for (int i = 0; i < round->count; i++) {
        const RoundRequest *request = &round->requests[i];
        const Span *span = &request->spans[PASS_VERIFY];
        stage_saved_states(round->speculator, round->batch[i], request->position, span->row_count,
                           span->first_row);
    }
    upload_saved_states(round->speculator, round->rows[PASS_VERIFY].count);
}

static void run_phases(Round *round) {
    Speculator *speculator = round->speculator;
    const RoundRule *rule = &speculator->round.rule;
    bool network = drafter_is_network(speculator->drafter), waits = speculator->round.padding.waits;
    bool drafts_on_device = network && round->draft_length > 0;
    if (!network && round->draft_length > 0) propose_on_host(round);
    if (drafts_on_device) shape_pass(round, PASS_DRAFT);
    shape_pass(round, PASS_VERIFY);
    if (network && !waits) shape_pass(round, PASS_CATCH_UP);
    if (drafts_on_device && rule->sampled_drafts && rule->judge == JUDGE_RECORDED) {
        score_recorded_text(round);
    }
    send(round, PHASE_DRAFT);
    if (drafts_on_device) run_phase(round, PHASE_DRAFT);
    if (drafts_on_device && waits && rule->draft_confidence > 0) {
        reshape_after_wait(round, PASS_VERIFY, PHASE_VERIFY);
    }
    if (speculator->setup.drafter_only) supply_saved_states(round);
    run_phase(round, PHASE_VERIFY);
    run_phase(round, PHASE_ACCEPT);
    if (network && waits) reshape_after_wait(round, PASS_CATCH_UP, PHASE_CATCH_UP);
    if (network) run_phase(round, PHASE_CATCH_UP);
    receive(round);
}

static void read_phase_times(const Round *round) {
    StepRow *step = round->step;
    double *times[PHASE_COUNT] = {&step->draft_us, &step->verify_us, &step->accept_us,
                                  &step->catch_up_us};
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        int mark = round->first_mark[phase];
        if (mark < 0) continue;
        *times[phase] = device_microseconds_between(round->speculator->device, mark, mark + 1);
    }
}

// The device noted the row behind the next d1, so it changes places with the one behind this d1.
static void read_sites(Round *round) {
    Speculator *speculator = round->speculator;
    device_download(speculator->device, speculator->sites, speculator->round.sites,
                    round->count * MAX_DRAFT_LENGTH * sizeof(DraftSite));
    device_wait(speculator->device);
    for (int i = 0; i < round->count; i++) {
        DraftSite next = speculator->sites[i * MAX_DRAFT_LENGTH];
        speculator->sites[i * MAX_DRAFT_LENGTH] = round->batch[i]->first_site;
        round->batch[i]->first_site = next;
    }
}

static int emitted_by(const RoundRequest *request) {
    return min_int(request->accepted + 1, request->remaining);
}

static void measure_fit(Round *round) {
    Speculator *speculator = round->speculator;
    int rows = 0;
    for (int i = 0; i < round->count; i++) {
        const RoundRequest *request = &round->requests[i];
        for (int row = 0; row < request->spans[PASS_VERIFY].row_count; row++) {
            speculator->probes.tokens[rows++] = request->text[row + 1];
        }
    }
    probe_tokens(speculator, rows);
    for (int i = 0; i < round->count; i++) {
        const RoundRequest *request = &round->requests[i];
        const TokenStats *stats = speculator->probes.stats + request->spans[PASS_VERIFY].first_row;
        for (int row = 0; row < emitted_by(request); row++)
            fit_add(&round->batch[i]->fit, stats + row);
    }
}

static void advance(const Round *round, Sequence *sequence, RoundRequest *request) {
    if (round->speculator->setup.live) {
        append_tokens(round->speculator, sequence, sequence->position + 1, request->text + 1,
                      request->accepted + 1);
        // Drafts after an end-of-text token are past the end, as they would be in a replay.
        request->remaining = sequence_remaining(sequence);
        request->accepted = min_int(request->accepted, request->remaining);
    }
    round->step->tokens += emitted_by(request);
    sequence->position += emitted_by(request);
    sequence->last_rejected = request->drafted - request->accepted;
    sequence->draft_count += request->drafted > 0;
}

void round_run(Speculator *speculator, Sequence *const *batch, int count, StepRow *step) {
    const SpecOptions *spec = &speculator->setup.spec;
    bool too_large = spec->speculate_below_batch > 0 && count >= spec->speculate_below_batch;
    *step = (StepRow){.kind = "decode", .requests = count};
    Round round = {.speculator = speculator,
                   .batch = batch,
                   .requests = speculator->exchange->requests,
                   .count = count,
                   .draft_length = too_large ? 0 : spec->draft_length,
                   .first_mark = {-1, -1, -1, -1},
                   .step = step};
    double start = clock_seconds();
    describe_requests(&round);
    run_phases(&round);
    for (int i = 0; i < count; i++) advance(&round, batch[i], &round.requests[i]);
    step->total_us = (clock_seconds() - start - round.untimed_seconds) * MICROSECONDS_PER_SECOND;

    read_phase_times(&round);
    account_round(speculator, count, round.rows, step);
    if (speculator->sites) read_sites(&round);
    if (speculator->measures_fit) measure_fit(&round);
}
