// The requests that wait and those that run, with their slots and pages.
#pragma once

#include "sim/engine/pages.h"
#include "sim/engine/workload.h"
#include "sim/model/cache.h"

typedef struct {
    int64_t prompt_tokens, hit_tokens; // of first admissions, as vLLM counts its hit rate
    int64_t preemptions;
} CacheCounts;

typedef struct {
    const Job *job;
    const Workload *workload;
    size_t started;    // the workload's requests from here on have no sequence yet
    Sequence *waiting; // before those; the last is next
    int waiting_count;
    int request_slots;
    Sequence *slots;    // a free one has no text
    Sequence **running; // in order of admission
    int running_count;
    Sequence *finished; // in the last step
    int finished_count;
    PagePool pages;
    CacheCounts counts;
} Requests;

// The most that it can come to need.
int request_pages(const Request *request, const Job *job);

void requests_open(Requests *requests, const Job *job, const Workload *workload,
                   PageGeometry pages);
void requests_close(Requests *requests);

// The next to be admitted, whether or not it has arrived; NULL if none is left.
Sequence *requests_next(Requests *requests);
static inline bool requests_any_waiting(const Requests *requests) {
    return requests->waiting_count || requests->started < requests->workload->count;
}

// Gives the next a slot, which must be free, and the pages of its hit.
Sequence *requests_admit(Requests *requests, PrefixHit hit, double now);
// The newest running request loses its slot and pages, and is the next to be admitted.
void requests_preempt(Requests *requests);
// After a step: publishes the pages that it filled, and moves the finished to `finished`.
void requests_retire(Requests *requests, double now);
