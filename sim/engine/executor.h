// Runs a step's plan on the device. It knows no queue.
#pragma once

#include "sim/engine/engine.h"
#include "sim/engine/step_plan.h"
#include "sim/spec/drafters/drafter.h"
#include "sim/spec/saved_states.h"

typedef struct {
    const Job *job;
    Drafter *drafter;    // opened for the job, and the caller's to close
    const States *saved; // they stand in for the target, or NULL
    PageGeometry pages;
    int prefill_chunk;
    bool greedy; // every request is
} ExecutorSetup;

// Device memory that executor_open would take.
typedef struct {
    size_t working, cache_per_token;
} ExecutorBytes;

typedef struct Executor Executor;

ExecutorBytes executor_bytes(const ExecutorSetup *setup);
// The weights must be loaded. Close it after a failure too.
bool executor_open(Executor **executor, const ExecutorSetup *setup, Error *err);
void executor_close(Executor *executor); // takes NULL

// From now on it runs the same shapes without graphs, so that kernels can be timed.
void executor_stop_graphs(Executor *executor);
// Whether steps add their tokens to the sequences' fits, after their clock has stopped.
void executor_measure_fit(Executor *executor, bool measures);

// Returns with the device idle. It writes generated text, and moves no sequence on.
void executor_run(Executor *executor, const StepPlan *plan, StepResult *result);
