#include "sim/engine/scheduler.h"

#include "base/clock.h"
#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/engine/sizing.h"

#include <math.h>

void scheduler_open(Scheduler *scheduler, const Job *job, Speculator *speculator,
                    const Workload *workload, const States *states) {
    PageGeometry pages = speculator->setup.pages;
    *scheduler = (Scheduler){.job = job,
                             .speculator = speculator,
                             .workload = workload,
                             .states = states,
                             .request_slots = NEW(Sequence, pages.request_slots),
                             .batch = NEW(Sequence *, pages.request_slots),
                             .batch_requests = NEW(int, pages.request_slots),
                             .page_counts = NEW(int, pages.request_slots),
                             .chunks = NEW(Chunk, pages.request_slots),
                             .free_pages = NEW(int32_t, pages.pages),
                             .free_page_count = pages.pages};
    for (int i = 0; i < pages.pages; i++) scheduler->free_pages[i] = pages.pages - 1 - i;
}

void scheduler_close(Scheduler *scheduler) {
    for (int i = 0; i < scheduler->batch_count; i++) free(scheduler->batch[i]->text);
    free(scheduler->request_slots);
    free(scheduler->batch);
    free(scheduler->batch_requests);
    free(scheduler->page_counts);
    free(scheduler->chunks);
    free(scheduler->free_pages);
}

static TraceRow *row_of(const Scheduler *scheduler, int request) {
    return scheduler->results ? &scheduler->results->traces[request] : NULL;
}

static void admit_request(Scheduler *scheduler, const Request *request) {
    const Job *job = scheduler->job;
    int request_slot = 0, pages = request_pages(request, job);
    while (scheduler->request_slots[request_slot].text) request_slot++;
    int32_t *table_row = block_table_row(&scheduler->speculator->table, request_slot);
    for (int i = 0; i < pages; i++)
        table_row[i] = scheduler->free_pages[--scheduler->free_page_count];
    scheduler->page_counts[request_slot] = pages;
    speculator_admit(scheduler->speculator, request_slot, pages);

    const Trace *trace = &job->traces->items[request->trace];
    Sequence *sequence = &scheduler->request_slots[request_slot];
    *sequence = (Sequence){
        .trace = trace,
        .index = request->trace,
        .request_slot = request_slot,
        .key = request->key,
        .sampling = job_sampling(job, trace),
        .text = NEW(int32_t, sequence_reach(request->end, job->spec.draft_length)),
        .prompt_length = request->prompt_length,
        .end = request->end,
        .saved_states =
            scheduler->states->data ? states_of(scheduler->states, request->trace) : NULL,
    };
    bool live = job->engine.mode == MODE_LIVE;
    request_text(request, job, 0, live ? request->prompt_length : request->end, sequence->text);
    scheduler->batch_requests[scheduler->batch_count] = request->index;
    scheduler->batch[scheduler->batch_count++] = sequence;
    TraceRow *row = row_of(scheduler, request->index);
    if (row) row->arrival_s = isnan(request->arrival_s) ? scheduler->now : request->arrival_s;
}

static const Request *next_request(const Scheduler *scheduler) {
    const Workload *workload = scheduler->workload;
    return scheduler->admitted < workload->count ? &workload->items[scheduler->admitted] : NULL;
}

static void admit(Scheduler *scheduler) {
    int before = scheduler->batch_count;
    for (const Request *request; (request = next_request(scheduler)); scheduler->admitted++) {
        if (request->end == request->prompt_length) continue; // it has nothing to emit
        if (scheduler->batch_count == 0) scheduler->now = fmax(scheduler->now, request->arrival_s);
        if (request->arrival_s > scheduler->now ||
            scheduler->batch_count == scheduler->speculator->setup.pages.request_slots ||
            request_pages(request, scheduler->job) > scheduler->free_page_count) {
            break;
        }
        admit_request(scheduler, request);
    }
    // Clearing pages serves the faults, so it stays out of the next step's time.
    if (scheduler->batch_count > before) device_wait(scheduler->speculator->device);
}

StepKind scheduler_next(Scheduler *scheduler) {
    admit(scheduler);
    if (scheduler->batch_count == 0) return STEP_NONE;
    // Prompts are prefilled in order, so the newest is the last to be done.
    return sequence_is_prefilled(scheduler->batch[scheduler->batch_count - 1]) ? STEP_ROUND
                                                                               : STEP_PREFILL;
}

static void run_prefill(Scheduler *scheduler, StepRow *step) {
    int count = 0, room = scheduler->speculator->setup.prefill_chunk;
    for (int i = 0; i < scheduler->batch_count && room > 0; i++) {
        Sequence *sequence = scheduler->batch[i];
        int tokens = min_int(room, sequence->prompt_length - sequence->prefilled);
        if (tokens) scheduler->chunks[count++] = (Chunk){sequence, tokens};
        room -= tokens;
    }
    prefill_run(scheduler->speculator, scheduler->chunks, count, step);
}

static void run_round(Scheduler *scheduler, StepRow *step) {
    round_run(scheduler->speculator, scheduler->batch, scheduler->batch_count, step);
    RunResults *results = scheduler->results;
    if (!results) return;
    run_results_add_rounds(results, scheduler->speculator, scheduler->batch_requests,
                           scheduler->batch_count);
    if (scheduler->batch_count == scheduler->job->engine.batch_size) return;
    const Request *waiting = next_request(scheduler);
    results->steps_short_of_traces += !waiting;
    results->steps_short_of_pages += waiting && !(waiting->arrival_s > scheduler->now);
}

static void release_request(Scheduler *scheduler, Sequence *sequence) {
    const int32_t *table_row =
        block_table_row(&scheduler->speculator->table, sequence->request_slot);
    for (int i = 0; i < scheduler->page_counts[sequence->request_slot]; i++) {
        scheduler->free_pages[scheduler->free_page_count++] = table_row[i];
    }
    free(sequence->text);
    sequence->text = NULL;
}

static void retire_finished(Scheduler *scheduler) {
    int kept = 0;
    for (int i = 0; i < scheduler->batch_count; i++) {
        Sequence *sequence = scheduler->batch[i];
        int request = scheduler->batch_requests[i];
        TraceRow *row = row_of(scheduler, request);
        bool started = sequence_is_prefilled(sequence);
        if (row && started && isnan(row->first_token_s)) row->first_token_s = scheduler->now;
        if (!started || sequence_remaining(sequence) > 0) {
            scheduler->batch_requests[kept] = request;
            scheduler->batch[kept++] = sequence;
            continue;
        }
        if (row) {
            row->finish_s = scheduler->now;
            run_results_add_result(scheduler->results, request, sequence);
        }
        release_request(scheduler, sequence);
    }
    scheduler->batch_count = kept;
}

// The text moves on under the request, so that each round routes other tokens.
static void slide_text(const Scheduler *scheduler, const Request *request, Sequence *sequence) {
    int start = sequence->prompt_length;
    sequence_go_back(sequence);
    request_text(request, scheduler->job, start + sequence->tokens_taken_back,
                 sequence->end - start, sequence->text + start);
}

// Keeps a steady batch at its context, whatever the draft length and the number of steps.
static void hold_context(Scheduler *scheduler) {
    for (int i = 0; i < scheduler->batch_count; i++) {
        Sequence *sequence = scheduler->batch[i];
        if (!sequence_is_prefilled(sequence)) continue;
        int emitted = sequence->position - sequence->prompt_length;
        if (context_is_pinned(scheduler->job)) {
            const Request *request = &scheduler->workload->items[scheduler->batch_requests[i]];
            if (emitted) slide_text(scheduler, request, sequence);
        } else if (!sequence->marked) {
            speculator_mark(scheduler->speculator, sequence);
        } else if (emitted >= STEADY_WINDOW) {
            speculator_rewind(scheduler->speculator, sequence);
        }
    }
}

void scheduler_step(Scheduler *scheduler, StepKind kind) {
    StepRow step;
    (kind == STEP_PREFILL ? run_prefill : run_round)(scheduler, &step);
    step.start_s = scheduler->now;
    scheduler->tokens_done += step.tokens;
    if (scheduler->results) run_results_add_step(scheduler->results, &step);
    scheduler->now += step.total_us / MICROSECONDS_PER_SECOND;
    retire_finished(scheduler);
    if (scheduler->job->engine.steady_steps) hold_context(scheduler);
}

void scheduler_record_unfinished(const Scheduler *scheduler) {
    for (int i = 0; i < scheduler->batch_count; i++) {
        run_results_add_result(scheduler->results, scheduler->batch_requests[i],
                               scheduler->batch[i]);
    }
}
