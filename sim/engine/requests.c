#include "sim/engine/requests.h"

#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/spec/faults.h"

#include <math.h>

int request_pages(const Request *request, const Job *job) {
    return divide_up(sequence_reach(request->end, job->spec.draft_length), job->engine.page_size);
}

static void skip_requests_without_output(Requests *requests) {
    for (; requests->started < requests->workload->count; requests->started++) {
        const Request *request = &requests->workload->items[requests->started];
        if (request->end > request->prompt_length) return;
    }
}

// Such a drafter's entry for a position depends on the token after it.
static bool keys_cover_next_token(const SpecOptions *spec) {
    return drafter_has(spec, TRAIT_STEPWISE | TRAIT_TARGET_STATES) &&
           !has_fault(spec->faults, FAULT_PREFIX_NEXT_TOKEN);
}

void requests_open(Requests *requests, const Job *job, const Workload *workload,
                   PageGeometry pages) {
    int slots = pages.request_slots;
    *requests =
        (Requests){.job = job,
                   .workload = workload,
                   .waiting = NEW(Sequence, slots + 1), // all preempted, and one new
                   .request_slots = slots,
                   .slots = NEW(Sequence, slots),
                   .running = NEW(Sequence *, slots),
                   .finished = NEW(Sequence, slots),
                   .pages = pages_open(pages.pages, pages.page_size, shares_prefixes(&job->engine),
                                       keys_cover_next_token(&job->spec))};
    skip_requests_without_output(requests);
}

static void sequence_free(Sequence *sequence) {
    free(sequence->text);
    free(sequence->pages);
    free(sequence->page_keys);
}

static void forget_finished(Requests *requests) {
    while (requests->finished_count) sequence_free(&requests->finished[--requests->finished_count]);
}

void requests_close(Requests *requests) {
    forget_finished(requests);
    for (int i = 0; i < requests->running_count; i++) sequence_free(requests->running[i]);
    for (int i = 0; i < requests->waiting_count; i++) sequence_free(&requests->waiting[i]);
    free(requests->waiting);
    free(requests->slots);
    free(requests->running);
    free(requests->finished);
    pages_close(&requests->pages);
}

static Sequence sequence_for(const Request *request, const Job *job) {
    const Trace *trace = &job->traces->items[request->trace];
    int pages = request_pages(request, job);
    Sequence sequence = {
        .trace = trace,
        .index = request->trace,
        .request = request->index,
        .key = request->key,
        .sampling = job_sampling(job, trace),
        .text = NEW(int32_t, sequence_reach(request->end, job->spec.draft_length)),
        .prompt_length = request->prompt_length,
        .end = request->end,
        .prefill_end = request->prompt_length,
        .pages = NEW(int32_t, pages),
        .page_keys = shares_prefixes(&job->engine) ? NEW(uint64_t, pages) : NULL,
        .arrival_s = request->arrival_s,
        .first_token_s = NAN,
        .finish_s = NAN,
    };
    bool live = job->engine.mode == MODE_LIVE;
    request_text(request, job, 0, live ? request->prompt_length : request->end, sequence.text);
    return sequence;
}

Sequence *requests_next(Requests *requests) {
    if (!requests_any_waiting(requests)) return NULL;
    if (!requests->waiting_count) {
        requests->waiting[requests->waiting_count++] =
            sequence_for(&requests->workload->items[requests->started++], requests->job);
        skip_requests_without_output(requests);
    }
    return &requests->waiting[requests->waiting_count - 1];
}

Sequence *requests_admit(Requests *requests, PrefixHit hit, double now) {
    int slot = 0;
    while (requests->slots[slot].text) slot++;
    Sequence *sequence = requests->running[requests->running_count++] = &requests->slots[slot];
    *sequence = requests->waiting[--requests->waiting_count];
    sequence->request_slot = slot;
    if (isnan(sequence->arrival_s)) sequence->arrival_s = now;
    pages_take_hit(&requests->pages, sequence, hit);
    sequence->position = sequence->prefilled = sequence->shared_tokens =
        hit.pages * requests->pages.page_size;
    if (!sequence->preempted) {
        requests->counts.prompt_tokens += sequence->prompt_length;
        requests->counts.hit_tokens += sequence->shared_tokens;
    }
    return sequence;
}

void requests_preempt(Requests *requests) {
    Sequence *victim = requests->running[--requests->running_count];
    pages_release(&requests->pages, victim);
    victim->prefill_end = sequence_known_tokens(victim);
    victim->position = victim->prefilled = victim->last_rejected = 0;
    victim->preempted = true;
    requests->waiting[requests->waiting_count++] = *victim;
    *victim = (Sequence){0};
    requests->counts.preemptions++;
}

void requests_retire(Requests *requests, double now) {
    forget_finished(requests);
    int kept = 0;
    for (int i = 0; i < requests->running_count; i++) {
        Sequence *sequence = requests->running[i];
        pages_publish(&requests->pages, sequence, sequence->position);
        if (!sequence_is_prefilled(sequence) || sequence_remaining(sequence) > 0) {
            requests->running[kept++] = sequence;
            continue;
        }
        pages_release(&requests->pages, sequence);
        sequence->finish_s = now;
        requests->finished[requests->finished_count++] = *sequence;
        *sequence = (Sequence){0};
    }
    requests->running_count = kept;
}
