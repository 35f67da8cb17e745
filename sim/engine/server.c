#include "sim/engine/server.h"

static void note_step(Server *server, const StepPlan *plan, const StepResult *result) {
    ++*(plan->batch.chunk_count ? &server->prefills : &server->rounds);
    for (int i = 0; i < plan->batch.chunk_count; i++)
        server->prompt_tokens += plan->batch.chunks[i].count;
    server->output_tokens += result->row.tokens;
    if (server->results) run_results_add_step(server->results, plan, result);
}

void server_step(Server *server) {
    Scheduler *scheduler = &server->scheduler;
    StepResult result;

    const StepPlan *plan = scheduler_schedule(scheduler); // admit, take pages, choose the rows
    executor_run(server->executor, plan, &result); // draft, verify and prefill, accept, catch up
    note_step(server, plan, &result);
    scheduler_update(scheduler, &result); // advance, retire, free pages

    for (int i = 0; server->results && i < scheduler->requests.finished_count; i++) {
        run_results_add_request(server->results, &scheduler->requests.finished[i]);
    }
}
