// A replay or live run: a warm-up, the measured pass, and a pass that times each kernel.
#include "sim/engine/job.h"
#include "sim/engine/kernel_times.h"
#include "sim/engine/scheduler.h"
#include "sim/engine/sizing.h"

#include <limits.h>
#include <math.h>

typedef struct {
    const Job *job;
    Workload workload;
    States states;
    Speculator speculator;
    RunResults results;
    double done; // the share that progress reports
    int64_t tokens_expected;
} Engine;

// How many steps of each kind to stop at, or were taken.
typedef struct {
    int prefills, rounds;
} StepCount;

static const StepCount all_steps = {INT_MAX, INT_MAX};

static void note_progress(Engine *engine, const Scheduler *scheduler, StepCount taken) {
    int steady_steps = engine->job->engine.steady_steps;
    if (!scheduler->results) return;
    engine->done = steady_steps ? (double)taken.rounds / steady_steps
                                : (double)scheduler->tokens_done / (double)engine->tokens_expected;
}

// Stops before a step that would pass the limit. Adds the steps taken to `taken`.
static bool take_steps(Engine *engine, Scheduler *scheduler, StepCount limit, StepCount *taken,
                       Error *err) {
    StepCount count = {0};
    for (StepKind kind; (kind = scheduler_next(scheduler)) != STEP_NONE;) {
        bool prefill = kind == STEP_PREFILL;
        if (prefill ? count.prefills == limit.prefills : count.rounds == limit.rounds) break;
        scheduler_step(scheduler, kind);
        profile_flush(engine->speculator.device);
        ++*(prefill ? &count.prefills : &count.rounds);
        note_progress(engine, scheduler, count);
        if (!job_report_progress(engine->job, engine->done, err)) return false;
    }
    if (taken) *taken = (StepCount){taken->prefills + count.prefills, taken->rounds + count.rounds};
    return true;
}

static bool rehearse(Engine *engine, const Workload *workload, StepCount limit, StepCount *taken,
                     Error *err) {
    Scheduler scheduler;
    scheduler_open(&scheduler, engine->job, &engine->speculator, workload, &engine->states);
    bool ok = take_steps(engine, &scheduler, limit, taken, err);
    scheduler_close(&scheduler);
    return ok;
}

static bool warm_up(Engine *engine, Error *err) {
    Workload brief = workload_for_warm_up(&engine->workload, engine->job);
    bool ok = rehearse(engine, &brief, (StepCount){INT_MAX, WARM_UP_ROUNDS}, NULL, err);
    workload_free(&brief);
    return ok;
}

static bool measure(Engine *engine, Scheduler *scheduler, Error *err) {
    const Job *job = engine->job;
    int steady_steps = job->engine.steady_steps;
    scheduler->results = &engine->results;
    if (steady_steps) {
        if (!take_steps(engine, scheduler, (StepCount){INT_MAX, 0}, NULL, err)) return false;
        scheduler->results = NULL;
        if (!take_steps(engine, scheduler, (StepCount){0, WARM_UP_ROUNDS}, NULL, err)) return false;
        scheduler->results = &engine->results;
    }
    // A script accepts drafts that the text does not have, and recycled text is nobody's.
    engine->speculator.measures_fit = !steady_steps && !job_is_scripted(job) &&
                                      !model_is_made_up(&job->target->options) &&
                                      !job_has_length_only_traces(job) && !engine->states.data;
    bool ok = take_steps(engine, scheduler, steady_steps ? (StepCount){0, steady_steps} : all_steps,
                         NULL, err);
    if (ok) scheduler_record_unfinished(scheduler);
    engine->speculator.measures_fit = false;
    scheduler->results = NULL;
    return ok;
}

// A steady batch is dear to fill, so it carries on, and only one prefill step is run again.
static bool time_kernels(Engine *engine, Scheduler *measured, Record *record, Error *err) {
    Device *device = engine->speculator.device;
    KernelTimes times = {0};
    StepCount taken = {0}, rounds = {INT_MAX, KERNEL_PASS_ROUNDS};
    engine->speculator.eager = true;
    json_put_text(record->facts, "kernel_clock", profile_begin(device, kernel_times_add, &times));
    bool steady = engine->job->engine.steady_steps > 0;
    bool ok = (!steady || take_steps(engine, measured, rounds, &taken, err)) &&
              rehearse(engine, &engine->workload, steady ? (StepCount){1, 0} : rounds, &taken, err);
    profile_end(device);
    kernel_times_record(&times, record);
    kernel_times_free(&times);
    json_put_int(record->facts, "kernel_pass_rounds", taken.rounds);
    json_put_int(record->facts, "kernel_pass_prefills", taken.prefills);
    return ok;
}

static bool run_passes(Engine *engine, Record *record, Error *err) {
    const Job *job = engine->job;
    bool timed = !engine->states.data;
    if (timed && !warm_up(engine, err)) return false;
    Scheduler scheduler;
    scheduler_open(&scheduler, job, &engine->speculator, &engine->workload, &engine->states);
    bool ok = measure(engine, &scheduler, err) && (!timed || !job->engine.time_kernels ||
                                                   time_kernels(engine, &scheduler, record, err));
    scheduler_close(&scheduler);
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
    SpeculatorSetup setup;
    MemoryPlan memory;
    bool drafter_only = uses_saved_states(&job->engine);
    bool ok = job_check_inputs(job, err) && workload_build(&engine.workload, job, err) &&
              plan_run(job, &engine.workload, &setup, &memory, err) &&
              (!drafter_only || states_read_any(&engine.states, job, err));
    // Measuring the ceilings takes memory, so it comes before the weights and the cache.
    if (ok && !drafter_only) put_ceilings(job->target->device, record->facts);
    ok = ok && job_load(job, plan_target_parts(job), err) &&
         speculator_open(&engine.speculator, &setup, err);
    if (ok) {
        for (size_t i = 0; i < engine.workload.count; i++) {
            const Request *request = &engine.workload.items[i];
            engine.tokens_expected += request->end - request->prompt_length;
        }
        job_put_facts(job, &memory, record->facts);
        json_put_int(record->facts, "drafter_only", drafter_only);
        json_put_int(record->facts, "has_arrivals", !isnan(engine.workload.items[0].arrival_s));
        run_results_open(&engine.results, job, &engine.workload, record);
        ok = run_passes(&engine, record, err);
    }
    run_results_close(&engine.results);
    speculator_close(&engine.speculator);
    states_free(&engine.states);
    workload_free(&engine.workload);
    return ok && device_check(job->target->device, err);
}
