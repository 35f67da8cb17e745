// Continuous batching, on the host alone. Requests are admitted in order, each with all the pages
// that it can need, and prompts are prefilled before the next round.
#pragma once

#include "sim/engine/step_plan.h"
#include "sim/engine/workload.h"
#include "sim/model/cache.h"

typedef struct {
    const Job *job;
    const Workload *workload;
    int request_slots;
    size_t admitted;
    Sequence *slots;    // a free one has no text
    Sequence **running; // in order of admission
    int running_count;
    Sequence *finished; // in the last step
    int finished_count;
    int32_t *free_pages;
    int free_page_count;
    StepPlan plan;
    double now; // the simulated clock
} Scheduler;

int request_pages(const Request *request, const Job *job);

void scheduler_open(Scheduler *scheduler, const Job *job, const Workload *workload,
                    PageGeometry pages);
void scheduler_close(Scheduler *scheduler);

bool scheduler_has_work(const Scheduler *scheduler);
bool scheduler_has_prompts(const Scheduler *scheduler); // waiting, or not yet prefilled
// Admits what it can. There must be work.
const StepPlan *scheduler_schedule(Scheduler *scheduler);
// Moves the sequences and the clock on, and retires the finished.
void scheduler_update(Scheduler *scheduler, const StepResult *result);
