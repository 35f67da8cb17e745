#include "sim/engine/scheduler.h"

#include "base/clock.h"
#include "base/memory.h"
#include "sim/engine/job.h"

#include <math.h>

int request_pages(const Request *request, const Job *job) {
    return divide_up(sequence_reach(request->end, job->spec.draft_length), job->engine.page_size);
}

static const Request *next_request(const Scheduler *scheduler) {
    const Workload *workload = scheduler->workload;
    return scheduler->admitted < workload->count ? &workload->items[scheduler->admitted] : NULL;
}

static void skip_requests_without_output(Scheduler *scheduler) {
    for (const Request *request; (request = next_request(scheduler)); scheduler->admitted++) {
        if (request->end > request->prompt_length) return;
    }
}

void scheduler_open(Scheduler *scheduler, const Job *job, const Workload *workload,
                    PageGeometry pages) {
    int slots = pages.request_slots;
    *scheduler = (Scheduler){.job = job,
                             .workload = workload,
                             .request_slots = slots,
                             .slots = NEW(Sequence, slots),
                             .running = NEW(Sequence *, slots),
                             .finished = NEW(Sequence, slots),
                             .free_pages = NEW(int32_t, pages.pages),
                             .free_page_count = pages.pages,
                             .plan = {.decodes = NEW(Sequence *, slots),
                                      .chunks = NEW(Chunk, slots),
                                      .grants = NEW(PageGrant, slots)}};
    for (int i = 0; i < pages.pages; i++) scheduler->free_pages[i] = pages.pages - 1 - i;
    skip_requests_without_output(scheduler);
}

static void sequence_free(Sequence *sequence) {
    free(sequence->text);
    free(sequence->pages);
}

static void forget_finished(Scheduler *scheduler) {
    while (scheduler->finished_count)
        sequence_free(&scheduler->finished[--scheduler->finished_count]);
}

void scheduler_close(Scheduler *scheduler) {
    forget_finished(scheduler);
    for (int i = 0; i < scheduler->running_count; i++) sequence_free(scheduler->running[i]);
    free(scheduler->slots);
    free(scheduler->running);
    free(scheduler->finished);
    free(scheduler->free_pages);
    free(scheduler->plan.decodes);
    free(scheduler->plan.chunks);
    free(scheduler->plan.grants);
}

bool scheduler_has_work(const Scheduler *scheduler) {
    return scheduler->running_count || next_request(scheduler);
}

// Prompts are prefilled in order, so the newest is the last to be done.
static bool is_prefilling(const Scheduler *scheduler) {
    int count = scheduler->running_count;
    return count && !sequence_is_prefilled(scheduler->running[count - 1]);
}

bool scheduler_has_prompts(const Scheduler *scheduler) {
    return next_request(scheduler) || is_prefilling(scheduler);
}

static void admit_request(Scheduler *scheduler, const Request *request) {
    const Job *job = scheduler->job;
    int slot = 0, pages = request_pages(request, job);
    while (scheduler->slots[slot].text) slot++;
    const Trace *trace = &job->traces->items[request->trace];
    Sequence *sequence = &scheduler->slots[slot];
    *sequence = (Sequence){
        .trace = trace,
        .index = request->trace,
        .request = request->index,
        .request_slot = slot,
        .key = request->key,
        .sampling = job_sampling(job, trace),
        .text = NEW(int32_t, sequence_reach(request->end, job->spec.draft_length)),
        .prompt_length = request->prompt_length,
        .end = request->end,
        .pages = NEW(int32_t, pages),
        .page_count = pages,
        .arrival_s = isnan(request->arrival_s) ? scheduler->now : request->arrival_s,
        .first_token_s = NAN,
        .finish_s = NAN,
    };
    for (int i = 0; i < pages; i++)
        sequence->pages[i] = scheduler->free_pages[--scheduler->free_page_count];
    bool live = job->engine.mode == MODE_LIVE;
    request_text(request, job, 0, live ? request->prompt_length : request->end, sequence->text);
    scheduler->running[scheduler->running_count++] = sequence;
    scheduler->plan.grants[scheduler->plan.grant_count++] = (PageGrant){sequence, 0};
}

static void admit(Scheduler *scheduler) {
    for (const Request *request; (request = next_request(scheduler));) {
        if (scheduler->running_count == 0)
            scheduler->now = fmax(scheduler->now, request->arrival_s);
        if (request->arrival_s > scheduler->now ||
            scheduler->running_count == scheduler->request_slots ||
            request_pages(request, scheduler->job) > scheduler->free_page_count) {
            return;
        }
        admit_request(scheduler, request);
        scheduler->admitted++;
        skip_requests_without_output(scheduler);
    }
}

static void plan_prefill(const Scheduler *scheduler, StepPlan *plan) {
    int room = scheduler->job->engine.prefill_chunk;
    for (int i = 0; i < scheduler->running_count && room > 0; i++) {
        Sequence *sequence = scheduler->running[i];
        int tokens = min_int(room, sequence->prompt_length - sequence->prefilled);
        if (tokens) plan->chunks[plan->chunk_count++] = (Chunk){sequence, tokens};
        room -= tokens;
    }
}

static void plan_round(const Scheduler *scheduler, StepPlan *plan) {
    const Job *job = scheduler->job;
    int count = plan->decode_count = scheduler->running_count;
    for (int i = 0; i < count; i++) plan->decodes[i] = scheduler->running[i];
    int limit = job->spec.speculate_below_batch;
    plan->draft_length = limit > 0 && count >= limit ? 0 : job->spec.draft_length;
    if (count == job->engine.batch_size) return;
    const Request *waiting = next_request(scheduler);
    if (!waiting) plan->shortage = SHORT_OF_TRACES;
    if (waiting && !(waiting->arrival_s > scheduler->now)) plan->shortage = SHORT_OF_PAGES;
}

const StepPlan *scheduler_schedule(Scheduler *scheduler) {
    StepPlan *plan = &scheduler->plan;
    *plan = (StepPlan){.decodes = plan->decodes, .chunks = plan->chunks, .grants = plan->grants};
    admit(scheduler);
    plan->start_s = scheduler->now;
    (is_prefilling(scheduler) ? plan_prefill : plan_round)(scheduler, plan);
    return plan;
}

static void retire_finished(Scheduler *scheduler) {
    forget_finished(scheduler);
    int kept = 0;
    for (int i = 0; i < scheduler->running_count; i++) {
        Sequence *sequence = scheduler->running[i];
        if (!sequence_is_prefilled(sequence) || sequence_remaining(sequence) > 0) {
            scheduler->running[kept++] = sequence;
            continue;
        }
        for (int page = 0; page < sequence->page_count; page++) {
            scheduler->free_pages[scheduler->free_page_count++] = sequence->pages[page];
        }
        sequence->finish_s = scheduler->now;
        scheduler->finished[scheduler->finished_count++] = *sequence;
        *sequence = (Sequence){0};
    }
    scheduler->running_count = kept;
}

void scheduler_update(Scheduler *scheduler, const StepResult *result) {
    const StepPlan *plan = &scheduler->plan;
    scheduler->now += result->row.total_us / MICROSECONDS_PER_SECOND;
    for (int i = 0; i < plan->decode_count; i++) {
        Sequence *sequence = plan->decodes[i];
        const RoundRequest *round = &result->rounds[i];
        sequence->position += round_emitted(round);
        sequence->last_rejected = round->drafted - round->accepted;
        sequence->draft_count += round->drafted > 0;
    }
    for (const Chunk *chunk = plan->chunks; chunk < plan->chunks + plan->chunk_count; chunk++) {
        Sequence *sequence = chunk->sequence;
        sequence->position = sequence->prefilled += chunk->count;
        if (sequence_is_prefilled(sequence)) sequence->first_token_s = scheduler->now;
    }
    retire_finished(scheduler);
}
