// Refuses a job before any work.
#include "sim/engine/job.h"
#include "sim/engine/sizing.h"
#include "sim/scan/states.h"
#include "sim/scan/teacher.h"
#include "sim/spec/faults.h"

static bool check_trace(const Job *job, const Trace *trace, Error *err) {
    bool timing_only = job->engine.mode == MODE_REPLAY && !uses_saved_states(&job->engine) &&
                       (job_is_scripted(job) || job->spec.draft_length == 0);
    if (!trace->tokens && !timing_only) {
        return error_input(err, "the trace has lengths but no tokens, so it can only be timed: use "
                                "mode = replay with acceptance = scripted");
    }
    bool has_rounds = trace->length > trace->prompt_length + 1 || job->engine.steady_steps;
    if (job_is_scripted(job) && !job->spec.accept_rates.count && !job->spec.outcomes &&
        !trace->round_count && has_rounds) {
        return error_input(err, "the trace has no accepted_per_round, so acceptance = scripted "
                                "needs accept_rates or accept_from");
    }
    return true;
}

static bool check_traces_against(const Job *job, const Model *model, Error *err) {
    return traces_check(job->traces, model->config.vocabulary, model->config.context, err);
}

bool job_open_drafter(const Job *job, Drafter **drafter, Error *err) {
    *drafter = NULL;
    const char *conflict = job_conflict(job->target ? &job->target->options : &(ModelOptions){0},
                                        &job->engine, &job->spec);
    if (conflict) return error_input(err, "%s", conflict);
    if (job->target && !check_traces_against(job, job->target, err)) return false;
    for (size_t i = 0; i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        if (check_trace(job, trace, err)) continue;
        return error_prefix(err, "%s:%zu", traces_name(job->traces), trace->line);
    }
    DrafterSetup setup = {&job->spec, job->target, job->draft_model, job->traces,
                          job->engine.steady_steps && job->engine.mode != MODE_SCAN};
    if (!drafter_open(drafter, &setup, err)) return false;
    return !drafter_has(&job->spec, TRAIT_FOLDER) ||
           check_traces_against(job, job->draft_model, err) || error_prefix(err, "draft_model");
}

static bool check_has_output(const Job *job, Error *err) {
    const EngineOptions *engine = &job->engine;
    if (engine->mode != MODE_SCAN && engine->steady_steps) return true;
    if (engine->mode == MODE_LIVE && engine->max_new_tokens) return true;
    for (size_t i = 0; i < job->traces->count; i++) {
        if (job->traces->items[i].length > job->traces->items[i].prompt_length) return true;
    }
    return error_input(err,
                       "%s: no trace has output tokens. To generate from the prompts, use mode = "
                       "live with max_new_tokens",
                       traces_name(job->traces));
}

static bool check_run(const Job *job, Drafter *drafter, MemoryPlan *memory, Error *err) {
    Workload workload = {0};
    ExecutorSetup setup;
    bool ok = workload_build(&workload, job, err) &&
              size_run(job, drafter, &workload, &(States){0}, &setup, memory, err);
    workload_free(&workload);
    return ok && (!uses_saved_states(&job->engine) || states_check_saved(job, err));
}

bool job_check(const Job *job, MemoryPlan *memory, Error *err) {
    Drafter *drafter;
    *memory = (MemoryPlan){0};
    bool ok = job_open_drafter(job, &drafter, err) && check_has_output(job, err) &&
              (!job->target || (job->engine.mode == MODE_SCAN ? teacher_plan : check_run)(
                                   job, drafter, memory, err));
    drafter_close(drafter);
    return ok;
}
