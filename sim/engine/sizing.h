// Sizes a replay or live run to its workload and to the device's memory.
#pragma once

#include "sim/engine/workload.h"
#include "sim/spec/speculator.h"

// The target's parts that the run loads.
unsigned plan_target_parts(const Job *job);
int request_pages(const Request *request, const Job *job);
bool plan_run(const Job *job, const Workload *workload, SpeculatorSetup *setup, MemoryPlan *memory,
              Error *err);
