// A replay or live run: a warm-up, the measured pass, and a pass that times each kernel.
#include "sim/engine/job.h"
#include "sim/engine/kernel_times.h"
#include "sim/engine/sizing.h"
#include "sim/engine/steady.h"
#include "sim/scan/states.h"

#include <math.h>

typedef struct {
    const Job *job;
    Workload workload;
    States states;
    ExecutorSetup setup;
    Executor *executor;
    RunResults results;
    Server server; // of the measured pass
    SteadyBatch steady;
} Engine;

static Server server_for(const Engine *engine, const Workload *workload) {
    Server server = {.executor = engine->executor};
    scheduler_open(&server.scheduler, engine->job, workload, engine->setup.pages);
    return server;
}

// Serves a workload from its start, unrecorded, until it has taken so many rounds; with none, it
// takes one step. Adds the steps to `taken`.
static bool rehearse(const Engine *engine, const Workload *workload, int rounds, const char *phase,
                     Server *taken, Error *err) {
    Server server = server_for(engine, workload);
    bool ok = true;
    while (ok && scheduler_has_work(&server.scheduler)) {
        server_step(&server);
        ok = job_report_progress(engine->job, phase, rounds ? (double)server.rounds / rounds : 1,
                                 err);
        if (server.rounds == rounds) break;
    }
    taken->prefills += server.prefills;
    taken->rounds += server.rounds;
    scheduler_close(&server.scheduler);
    return ok;
}

static bool warm_up(const Engine *engine, Error *err) {
    Workload brief = workload_for_warm_up(&engine->workload, engine->job);
    bool ok = rehearse(engine, &brief, WARM_UP_ROUNDS, "warm-up", &(Server){0}, err);
    workload_free(&brief);
    return ok;
}

static bool serve_all(Engine *engine, Error *err) {
    const Job *job = engine->job;
    Server *server = &engine->server;
    // A script accepts drafts that the text does not have.
    executor_measure_fit(engine->executor, !job_is_scripted(job) && !engine->setup.saved &&
                                               !model_is_made_up(&job->target->options) &&
                                               !job_has_length_only_traces(job));
    double tokens = 0;
    for (size_t i = 0; i < engine->workload.count; i++) {
        tokens += engine->workload.items[i].end - engine->workload.items[i].prompt_length;
    }
    bool ok = true;
    while (ok && scheduler_has_work(&server->scheduler)) {
        server_step(server);
        ok = job_report_progress(job, "rounds", (double)server->output_tokens / tokens, err);
    }
    executor_measure_fit(engine->executor, false);
    return ok;
}

static bool steady_rounds(Engine *engine, int rounds, RunResults *results, const char *phase,
                          Error *err) {
    engine->server.results = results;
    for (int done = 1; done <= rounds; done++) {
        steady_round(&engine->steady);
        if (!job_report_progress(engine->job, phase, (double)done / rounds, err)) return false;
    }
    return true;
}

static bool serve_steadily(Engine *engine, Error *err) {
    Server *server = &engine->server;
    const Scheduler *scheduler = &server->scheduler;
    double tokens = 0;
    for (size_t i = 0; i < engine->workload.count; i++)
        tokens += engine->workload.items[i].prompt_length;
    while (scheduler_has_prompts(scheduler)) {
        server_step(server);
        if (!job_report_progress(engine->job, "prefill", (double)server->prompt_tokens / tokens,
                                 err))
            return false;
    }
    engine->steady = steady_begin(server, engine->setup.drafter);
    if (!steady_rounds(engine, WARM_UP_ROUNDS, NULL, "warm-up", err) ||
        !steady_rounds(engine, engine->job->engine.steady_steps, &engine->results, "rounds", err)) {
        return false;
    }
    for (int i = 0; i < scheduler->requests.running_count; i++)
        run_results_add_request(&engine->results, scheduler->requests.running[i]);
    return true;
}

// A steady batch is dear to fill, so it carries on, and only one prefill step is run again.
static bool time_kernels(Engine *engine, Record *record, Error *err) {
    Device *device = engine->job->target->device;
    int carried_on = engine->job->engine.steady_steps ? KERNEL_PASS_ROUNDS : 0;
    KernelTimes times = {0};
    Server taken = {.rounds = carried_on};
    executor_stop_graphs(engine->executor);
    json_put_text(record->facts, "kernel_clock", profile_begin(device, kernel_times_add, &times));
    bool ok = steady_rounds(engine, carried_on, NULL, "kernel times", err) &&
              rehearse(engine, &engine->workload, KERNEL_PASS_ROUNDS - carried_on, "kernel times",
                       &taken, err);
    profile_end(device);
    kernel_times_record(&times, record);
    kernel_times_free(&times);
    json_put_int(record->facts, "kernel_pass_rounds", taken.rounds);
    json_put_int(record->facts, "kernel_pass_prefills", taken.prefills);
    return ok;
}

static bool run_passes(Engine *engine, Record *record, Error *err) {
    const EngineOptions *options = &engine->job->engine;
    bool timed = !engine->setup.saved;
    if (timed && !warm_up(engine, err)) return false;
    engine->server = server_for(engine, &engine->workload);
    engine->server.results = &engine->results;
    bool ok = (options->steady_steps ? serve_steadily : serve_all)(engine, err) &&
              (!timed || !options->time_kernels || time_kernels(engine, record, err));
    run_results_add_cache(&engine->results, engine->server.scheduler.requests.counts);
    steady_end(&engine->steady);
    scheduler_close(&engine->server.scheduler);
    return ok;
}

static void put_ceilings(Device *device, json_t *facts) {
    if (device_info(device)->kind != DEVICE_CUDA) return;
    Ceilings ceilings = device_ceilings(device);
    json_put_real(facts, "bandwidth_bytes_per_s", ceilings.bytes_per_second);
    json_put_real(facts, "flops_per_s", ceilings.flops_per_second);
}

bool engine_run(const Job *job, Record *record, Error *err) {
    Engine engine = {.job = job};
    ExecutorSetup *setup = &engine.setup;
    Drafter *drafter = NULL;
    MemoryPlan memory;
    bool ok =
        job_open_drafter(job, &drafter, err) && workload_build(&engine.workload, job, err) &&
        size_run(job, drafter, &engine.workload, &engine.states, setup, &memory, err) &&
        (!setup->saved || states_read_any(&engine.states, job, drafter_needs(drafter).taps, err));
    // Measuring the ceilings takes memory, so it comes before the weights and the cache.
    if (ok && !setup->saved) put_ceilings(job->target->device, record->facts);
    ok = ok && job_load(job, run_target_parts(job), err) &&
         executor_open(&engine.executor, setup, err);
    if (ok) {
        job_put_facts(job, &memory, record->facts);
        drafter_put_facts(drafter, record->facts);
        json_put_int(record->facts, "drafter_only", setup->saved != NULL);
        json_put_int(record->facts, "has_arrivals", !isnan(engine.workload.items[0].arrival_s));
        run_results_open(&engine.results, job, &engine.workload, record);
        ok = run_passes(&engine, record, err);
    }
    run_results_close(&engine.results);
    executor_close(engine.executor);
    drafter_close(drafter);
    states_free(&engine.states);
    workload_free(&engine.workload);
    return ok && device_check(job->target->device, err);
}
