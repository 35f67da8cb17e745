// Refuses a job before any work.
#include "sim/engine/job.h"
#include "sim/engine/sizing.h"
#include "sim/scan/states.h"
#include "sim/scan/teacher.h"
#include "sim/spec/faults.h"

#include <string.h>

static bool check_trace(const Job *job, const Trace *trace, Error *err) {
    bool timing_only = job->engine.mode == MODE_REPLAY && !uses_saved_states(&job->engine) &&
                       (job_is_scripted(job) || job->spec.draft_length == 0);
    if (!trace->tokens && !timing_only) {
        return error_input(err, "the trace has lengths but no tokens, so it can only be timed: use "
                                "mode = replay with acceptance = scripted");
    }
    bool has_rounds = trace->length > trace->prompt_length + 1 || job->engine.steady_steps;
    if (job_is_scripted(job) && !job->spec.accept_rates.count && !trace->round_count &&
        has_rounds) {
        return error_input(err, "the trace has no accepted_per_round, so acceptance = scripted "
                                "needs accept_rates");
    }
    return true;
}

static bool check_traces_against(const Job *job, const Model *model, Error *err) {
    const ModelConfig *config = &model->config;
    if (traces_check(job->traces, config->vocabulary, config->context, err)) return true;
    if (strcmp(config->context_key, "index_topk") == 0 && strstr(err->message, "context")) {
        Error cause = *err;
        error_set(err, ERROR_INPUT, "%s; beyond index_topk its sparse attention is not computed",
                  cause.message);
    }
    return false;
}

static bool check_second_model(const Job *job, Error *err) {
    if (!job->draft_model) return error_input(err, "drafter = draft_model needs draft_model = DIR");
    const ModelConfig *target = &job->target->config, *second = &job->draft_model->config;
    if (second->vocabulary != target->vocabulary || second->head_rows != target->head_rows) {
        return error_input(err, "%s: the draft model has a vocabulary of %d, and the target of %d",
                           job->draft_model->path, second->vocabulary, target->vocabulary);
    }
    return check_traces_against(job, job->draft_model, err) || error_prefix(err, "draft_model");
}

static bool check_drafter(const Job *job, Error *err) {
    const Drafter *drafter = drafter_for(&job->spec);
    if (!drafter) return true;
    if (drafter->place == DRAFTS_IN_SECOND_MODEL) return check_second_model(job, err);
    if (drafter->place == DRAFTS_IN_MTP_LAYER) {
        return job->target->config.has_mtp ||
               error_input(err,
                           "%s: the model has no MTP layer. Use drafter = ngram, draft_model or "
                           "recorded, or weights = synthetic to time a made-up one",
                           job->target->path);
    }
    void *state = NULL;
    DrafterSetup setup = {&job->spec, job->traces, job->target->config.vocabulary};
    if (!drafter->open(&state, &setup, err)) return false;
    drafter->close(state);
    return true;
}

bool job_check_inputs(const Job *job, Error *err) {
    const char *conflict = job_conflict(&job->target->options, &job->engine, &job->spec);
    if (conflict) return error_input(err, "%s", conflict);
    if (!check_traces_against(job, job->target, err)) return false;
    for (size_t i = 0; i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        if (check_trace(job, trace, err)) continue;
        return error_prefix(err, "%s:%zu", traces_name(job->traces), trace->line);
    }
    return check_drafter(job, err);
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

bool job_check(const Job *job, MemoryPlan *memory, Error *err) {
    if (!job_check_inputs(job, err) || !check_has_output(job, err)) return false;
    if (job->engine.mode == MODE_SCAN) return teacher_plan(job, memory, err);
    Workload workload = {0};
    SpeculatorSetup setup;
    bool ok = workload_build(&workload, job, err) && plan_run(job, &workload, &setup, memory, err);
    workload_free(&workload);
    return ok && (!uses_saved_states(&job->engine) || states_check_saved(job, err));
}
