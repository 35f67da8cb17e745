// Continuous batching. Requests are admitted in order, each with all the pages that it can need,
// and prompts are prefilled before the next round.
#pragma once

#include "sim/engine/run_results.h"
#include "sim/scan/states.h"
#include "sim/spec/steps.h"

typedef enum { STEP_NONE, STEP_PREFILL, STEP_ROUND } StepKind;

typedef struct {
    const Job *job;
    Speculator *speculator;
    const Workload *workload;
    const States *states; // for a drafter that runs alone
    RunResults *results;  // NULL while steps are not recorded
    size_t admitted;
    Sequence *request_slots; // a free one has no text
    Sequence **batch;        // in order of admission
    int *batch_requests, *page_counts;
    int batch_count;
    Chunk *chunks;
    int32_t *free_pages;
    int free_page_count;
    double now; // the simulated clock
    int64_t tokens_done;
} Scheduler;

void scheduler_open(Scheduler *scheduler, const Job *job, Speculator *speculator,
                    const Workload *workload, const States *states);
// Admits what it can, and says what scheduler_step would do.
StepKind scheduler_next(Scheduler *scheduler);
void scheduler_step(Scheduler *scheduler, StepKind kind);
// Notes the results so far of the requests that are still running.
void scheduler_record_unfinished(const Scheduler *scheduler);
void scheduler_close(Scheduler *scheduler);
