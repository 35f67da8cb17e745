// Writes what a run does into its record's tables.
#pragma once

#include "sim/engine/requests.h"
#include "sim/engine/step_plan.h"
#include "sim/engine/tables.h"
#include "sim/engine/workload.h"

typedef struct {
    const Job *job;
    Record *record;
    Table *steps, *rounds, *drafts; // `drafts` only where they are kept
    TraceRow *traces;               // by request index
    int32_t **outputs;              // likewise, in a live run
    size_t count;
    int64_t short_steps[SHORTAGE_KINDS];
} RunResults;

void run_results_open(RunResults *results, const Job *job, const Workload *workload,
                      Record *record);
void run_results_add_step(RunResults *results, const StepPlan *plan, const StepResult *result);
// One that has finished, or that never will.
void run_results_add_request(RunResults *results, const Sequence *sequence);
void run_results_add_cache(RunResults *results, CacheCounts counts);
// Adds the tables by trace and the facts, and frees the rest. Safe on a zeroed results.
void run_results_close(RunResults *results);
