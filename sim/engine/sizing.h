// Sizes a replay or live run to its workload and to the device's memory.
#pragma once

#include "sim/engine/executor.h"
#include "sim/engine/workload.h"

// The target's parts that the run loads.
unsigned run_target_parts(const Job *job);
// `states` is where a run on saved states will have them.
bool size_run(const Job *job, Drafter *drafter, const Workload *workload, const States *states,
              ExecutorSetup *setup, MemoryPlan *memory, Error *err);
