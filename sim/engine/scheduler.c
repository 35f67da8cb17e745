#include "sim/engine/scheduler.h"

#include "base/clock.h"
#include "base/memory.h"
#include "sim/engine/job.h"

#include <math.h>

void scheduler_open(Scheduler *scheduler, const Job *job, const Workload *workload,
                    PageGeometry pages) {
    const SpecOptions *spec = &job->spec;
    int slots = pages.request_slots;
    *scheduler = (Scheduler){
        .job = job,
        .drafting_tokens = drafting_tokens(spec),
        .plan = {.batch = {.decodes = NEW(Sequence *, slots), .chunks = NEW(Chunk, slots)},
                 .grants = NEW(PageGrant, slots)}};
    if (drafter_has(spec, TRAIT_NETWORK)) // a block has a row for its anchor too
        scheduler->lookahead = spec->draft_length + !drafter_has(spec, TRAIT_STEPWISE);
    requests_open(&scheduler->requests, job, workload, pages);
}

void scheduler_close(Scheduler *scheduler) {
    requests_close(&scheduler->requests);
    free(scheduler->plan.batch.decodes);
    free(scheduler->plan.batch.chunks);
    free(scheduler->plan.grants);
}

bool scheduler_has_work(const Scheduler *scheduler) {
    return scheduler->requests.running_count || requests_any_waiting(&scheduler->requests);
}

// Prompts are prefilled in order, so the newest is the last to be done.
static bool is_prefilling(const Requests *requests) {
    int count = requests->running_count;
    return count && !sequence_is_prefilled(requests->running[count - 1]);
}

bool scheduler_has_prompts(const Scheduler *scheduler) {
    return requests_any_waiting(&scheduler->requests) || is_prefilling(&scheduler->requests);
}

static bool draft_length_varies(const SpecOptions *spec) {
    return spec->speculate_below_batch || spec->by_batch.count;
}

// A gap between ranges, and all after the last, keep the length before.
static int draft_length_for(const SpecOptions *spec, int requests) {
    if (spec->speculate_below_batch && requests >= spec->speculate_below_batch) return 0;
    int length = spec->draft_length;
    for (int i = 0; i < spec->by_batch.count && spec->by_batch.items[i].from <= requests; i++)
        length = min_int(spec->by_batch.items[i].draft_length, spec->draft_length);
    return length;
}

// The next request, if it has arrived and a slot is free. An idle engine waits for it.
static Sequence *next_arrival(Scheduler *scheduler) {
    Requests *requests = &scheduler->requests;
    if (requests->running_count == requests->request_slots) return NULL;
    Sequence *next = requests_next(requests);
    if (next && requests->running_count == 0)
        scheduler->now = fmax(scheduler->now, next->arrival_s);
    return next && !(next->arrival_s > scheduler->now) ? next : NULL;
}

// There must be pages for so many tokens.
static Sequence *admit(Scheduler *scheduler, PrefixHit hit, int tokens) {
    StepPlan *plan = &scheduler->plan;
    Sequence *sequence = requests_admit(&scheduler->requests, hit, scheduler->now);
    pages_extend(&scheduler->requests.pages, sequence, tokens);
    plan->grants[plan->grant_count++] = (PageGrant){sequence, 0, hit.pages};
    return sequence;
}

static void plan_decode(StepPlan *plan, Sequence *sequence, int drafts) {
    plan->batch.decodes[plan->batch.decode_count++] = sequence;
    plan->batch.draft_length = max_int(plan->batch.draft_length, sequence->next_drafts);
    sequence->verified_drafts = drafts;
}

// ---- scheduler = separate

// A prompt's pages can be shared at once, as no later prompt is prefilled before it.
static void admit_whole(Scheduler *scheduler) {
    PagePool *pages = &scheduler->requests.pages;
    for (Sequence *next; (next = next_arrival(scheduler));) {
        PrefixHit hit = pages_look_up(pages, next);
        int reach = sequence_reach(next->end, scheduler->job->spec.draft_length);
        if (!pages_suffice(pages, hit, reach)) {
            scheduler->plan.shortage = SHORT_OF_PAGES;
            return;
        }
        Sequence *sequence = admit(scheduler, hit, reach);
        pages_publish(pages, sequence, sequence->prompt_length);
    }
}

static void plan_separate(Scheduler *scheduler) {
    const Requests *requests = &scheduler->requests;
    StepPlan *plan = &scheduler->plan;
    admit_whole(scheduler);
    bool prefills = is_prefilling(requests);
    int room = scheduler->job->engine.prefill_chunk;
    int drafts = draft_length_for(&scheduler->job->spec, requests->running_count);
    for (int i = 0; i < requests->running_count; i++) {
        Sequence *sequence = requests->running[i];
        int tokens = min_int(room, sequence->prefill_end - sequence->prefilled);
        if (tokens) plan->batch.chunks[plan->batch.chunk_count++] = (Chunk){sequence, tokens, 0};
        room -= tokens;
        sequence->next_drafts = drafts;
        if (!prefills) plan_decode(plan, sequence, drafts);
    }
}

// ---- scheduler = mixed

// Preempts the newest requests until the sequence has the pages. False if it was among them.
static bool make_room(Scheduler *scheduler, Sequence *sequence, int tokens) {
    Requests *requests = &scheduler->requests;
    StepPlan *plan = &scheduler->plan;
    int held = sequence->page_count;
    while (!pages_extend(&requests->pages, sequence, tokens + scheduler->lookahead)) {
        bool itself = requests->running[requests->running_count - 1] == sequence;
        requests_preempt(requests);
        plan->shortage = SHORT_OF_PAGES;
        if (itself) return false;
    }
    if (sequence->page_count > held)
        plan->grants[plan->grant_count++] = (PageGrant){sequence, held, held};
    pages_publish(&requests->pages, sequence, tokens);
    return true;
}

// Returns the tokens left for the next request.
static int serve_running(Scheduler *scheduler, int budget) {
    const Requests *requests = &scheduler->requests;
    StepPlan *plan = &scheduler->plan;
    for (int i = 0; i < requests->running_count && budget > 0; i++) {
        Sequence *sequence = requests->running[i];
        bool decodes = sequence_is_prefilled(sequence);
        int tokens = min_int(budget, decodes ? 1 + sequence->next_drafts
                                             : sequence->prefill_end - sequence->prefilled);
        if (!make_room(scheduler, sequence, sequence->position + tokens)) break;
        if (decodes) {
            plan_decode(plan, sequence, tokens - 1);
        } else {
            plan->batch.chunks[plan->batch.chunk_count++] = (Chunk){sequence, tokens, 0};
        }
        budget -= tokens + scheduler->drafting_tokens;
    }
    return budget;
}

// vLLM pads a prefill of one token to a round's size, so that the step can run as a graph.
static int padding_for(const Scheduler *scheduler, int cached, int tokens, bool others_prefill) {
    const Job *job = scheduler->job;
    bool fits = job->spec.draft_length + scheduler->drafting_tokens < job->engine.prefill_chunk;
    bool pads = tokens == 1 && !others_prefill && (scheduler->plan.batch.decode_count || cached) &&
                !draft_length_varies(&job->spec) && fits;
    return pads ? job->spec.draft_length : 0;
}

// Returns the tokens left.
static int admit_waiting(Scheduler *scheduler, int budget) {
    PagePool *pages = &scheduler->requests.pages;
    StepPlan *plan = &scheduler->plan;
    bool others_prefill = plan->batch.chunk_count > 0;
    for (Sequence *next; budget > 0 && (next = next_arrival(scheduler));) {
        PrefixHit hit = pages_look_up(pages, next);
        int cached = hit.pages * pages->page_size, left = next->prefill_end - cached;
        int tokens = min_int(left, budget);
        int padding = padding_for(scheduler, cached, left, others_prefill);
        if (tokens + padding > budget) return 0;
        int reach = cached + tokens + padding + scheduler->lookahead;
        if (!pages_suffice(pages, hit, max_int(reach, next->prefill_end))) {
            plan->shortage = SHORT_OF_PAGES;
            break;
        }
        Sequence *sequence = admit(scheduler, hit, reach);
        pages_publish(pages, sequence, cached + tokens);
        plan->batch.chunks[plan->batch.chunk_count++] = (Chunk){sequence, tokens, padding};
        budget -= tokens + padding + scheduler->drafting_tokens;
    }
    return budget;
}

// An engine drafts at a step's end, so this step's size sets the drafts that the next verifies.
static void plan_mixed(Scheduler *scheduler) {
    const Job *job = scheduler->job;
    StepPlan *plan = &scheduler->plan;
    int budget = serve_running(scheduler, job->engine.prefill_chunk - scheduler->drafting_tokens);
    if (plan->shortage != SHORT_OF_PAGES && admit_waiting(scheduler, budget) <= 0)
        plan->shortage = SHORT_OF_BUDGET;
    int drafts = draft_length_for(&job->spec, plan->batch.decode_count + plan->batch.chunk_count);
    for (int i = 0; i < plan->batch.decode_count; i++) plan->batch.decodes[i]->next_drafts = drafts;
    for (int i = 0; i < plan->batch.chunk_count; i++)
        plan->batch.chunks[i].sequence->next_drafts = drafts;
}

// ----

const StepPlan *scheduler_schedule(Scheduler *scheduler) {
    const EngineOptions *engine = &scheduler->job->engine;
    StepPlan *plan = &scheduler->plan;
    *plan = (StepPlan){.batch = {.decodes = plan->batch.decodes, .chunks = plan->batch.chunks},
                       .grants = plan->grants};
    (mixes_steps(engine) ? plan_mixed : plan_separate)(scheduler);
    plan->start_s = scheduler->now;
    if (!plan->batch.decode_count ||
        plan->batch.decode_count + plan->batch.chunk_count == engine->batch_size) {
        plan->shortage = SHORT_OF_NOTHING;
    } else if (!plan->shortage && !requests_any_waiting(&scheduler->requests)) {
        plan->shortage = SHORT_OF_TRACES;
    }
    return plan;
}

static double step_seconds(const ClockOptions *clock, const StepPlan *plan, const StepRow *step) {
    double scale = clock->scale > 0 ? clock->scale : 1;
    return (scale * step->total_us + clock->step_us + clock->draft_us * plan->batch.draft_length) /
           MICROSECONDS_PER_SECOND;
}

void scheduler_update(Scheduler *scheduler, const StepResult *result) {
    const StepPlan *plan = &scheduler->plan;
    scheduler->now += step_seconds(&scheduler->job->engine.clock, plan, &result->row);
    for (int i = 0; i < plan->batch.decode_count; i++) {
        Sequence *sequence = plan->batch.decodes[i];
        const RoundRequest *round = &result->rounds[i];
        sequence->position += round_emitted(round);
        sequence->last_rejected = round->drafted - round->accepted;
        sequence->draft_count += round->drafted > 0;
    }
    for (const Chunk *chunk = plan->batch.chunks;
         chunk < plan->batch.chunks + plan->batch.chunk_count; chunk++) {
        Sequence *sequence = chunk->sequence;
        sequence->position = sequence->prefilled += chunk->count;
        if (sequence_is_prefilled(sequence) && isnan(sequence->first_token_s))
            sequence->first_token_s = scheduler->now;
    }
    requests_retire(&scheduler->requests, scheduler->now);
}
