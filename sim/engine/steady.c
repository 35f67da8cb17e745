#include "sim/engine/steady.h"

#include "base/memory.h"
#include "base/random.h"

SteadyBatch steady_begin(Server *server, const Drafter *drafter) {
    const Scheduler *scheduler = &server->scheduler;
    SteadyBatch batch = {server, drafter, NEW(DraftSite, scheduler->requests.request_slots)};
    for (int i = 0; i < scheduler->requests.running_count; i++) {
        const Sequence *sequence = scheduler->requests.running[i];
        drafter_save_state(drafter, sequence->request_slot);
        batch.first_sites[sequence->request_slot] = sequence->first_site;
    }
    return batch;
}

// To the end of the prompt, with fresh random numbers. Rounds write only past the prompt, so both
// caches still hold it.
static void go_back(Sequence *sequence) {
    sequence->tokens_taken_back += sequence->position - sequence->prompt_length;
    sequence->position = sequence->prompt_length;
    sequence->last_rejected = 0;
    sequence->key = random_bits(sequence->key);
}

// The text moves on under the request, so that each round routes other tokens.
static void slide_text(const Scheduler *scheduler, Sequence *sequence) {
    int start = sequence->prompt_length;
    go_back(sequence);
    request_text(&scheduler->requests.workload->items[sequence->request], scheduler->job,
                 start + sequence->tokens_taken_back, sequence->end - start,
                 sequence->text + start);
}

static void repeat_text(const SteadyBatch *batch, Sequence *sequence) {
    go_back(sequence);
    sequence->first_site = batch->first_sites[sequence->request_slot];
    drafter_restore_state(batch->drafter, sequence->request_slot);
    device_wait(batch->server->scheduler.job->target->device); // outside the next round's clock
}

void steady_round(SteadyBatch *batch) {
    const Scheduler *scheduler = &batch->server->scheduler;
    server_step(batch->server);
    for (int i = 0; i < scheduler->requests.running_count; i++) {
        Sequence *sequence = scheduler->requests.running[i];
        if (context_is_pinned(scheduler->job)) {
            slide_text(scheduler, sequence);
        } else if (sequence->position - sequence->prompt_length >= STEADY_WINDOW) {
            repeat_text(batch, sequence);
        }
    }
}

void steady_end(SteadyBatch *batch) {
    free(batch->first_sites);
    *batch = (SteadyBatch){0};
}
