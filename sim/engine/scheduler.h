// Continuous batching, on the host alone. docs/scheduling.md has the rules.
#pragma once

#include "sim/engine/requests.h"
#include "sim/engine/step_plan.h"

typedef struct {
    const Job *job;
    Requests requests;
    int lookahead;       // cache entries that the drafter may write past a step's tokens
    int drafting_tokens; // that each request costs the budget besides its own
    StepPlan plan;
    double now; // the simulated clock
} Scheduler;

void scheduler_open(Scheduler *scheduler, const Job *job, const Workload *workload,
                    PageGeometry pages);
void scheduler_close(Scheduler *scheduler);

bool scheduler_has_work(const Scheduler *scheduler);
bool scheduler_has_prompts(const Scheduler *scheduler); // waiting, or not yet prefilled
// There must be work.
const StepPlan *scheduler_schedule(Scheduler *scheduler);
// Moves the sequences and the clock on, and retires the finished.
void scheduler_update(Scheduler *scheduler, const StepResult *result);
