// A scheduler and an executor, taking steps together.
#pragma once

#include "sim/engine/executor.h"
#include "sim/engine/run_results.h"
#include "sim/engine/scheduler.h"

typedef struct {
    Scheduler scheduler;
    Executor *executor;
    RunResults *results;  // NULL while steps are not recorded
    int prefills, rounds; // steps so far; a mixed one counts as a prefill
    int64_t prompt_tokens, output_tokens;
} Server;

void server_step(Server *server);
