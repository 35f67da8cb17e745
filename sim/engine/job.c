#include "sim/engine/job.h"

#include "base/text.h"
#include "sim/spec/drafters/drafter.h"

#include <math.h>

bool model_is_made_up(const ModelOptions *model) {
    return model->weights == WEIGHTS_SYNTHETIC || model->tensor_parallel > 1 || model->layers > 0;
}

bool uses_saved_states(const EngineOptions *engine) {
    return engine->states && *engine->states;
}

bool needs_target(const EngineOptions *engine, const SpecOptions *spec) {
    SpecOptions drafting = {.draft_length = 1, .drafter = spec->drafter};
    return engine->mode != MODE_SCAN || uses_saved_states(engine) ||
           drafter_has(&drafting, TRAIT_NETWORK);
}

bool mixes_steps(const EngineOptions *engine) {
    return engine->scheduler == SCHEDULER_MIXED && !engine->steady_steps;
}

bool shares_prefixes(const EngineOptions *engine) {
    return engine->prefix_cache && !engine->steady_steps;
}

// A second model runs one token more than the target.
int drafting_tokens(const SpecOptions *spec) {
    return drafter_has(spec, TRAIT_STEPWISE) && !drafter_has(spec, TRAIT_TARGET_STATES);
}

bool job_is_scripted(const Job *job) {
    return job->spec.draft_length > 0 && job->spec.acceptance == ACCEPTANCE_SCRIPTED;
}

static double first_known(double setting, double recorded, double fallback) {
    return !isnan(setting) ? setting : !isnan(recorded) ? recorded : fallback;
}

Sampling job_sampling(const Job *job, const Trace *trace) {
    const EngineOptions *engine = &job->engine;
    return (Sampling){.temperature = (float)first_known(engine->temperature, trace->temperature, 0),
                      .top_p = (float)first_known(engine->top_p, trace->top_p, 1),
                      .top_k = engine->top_k >= 0 ? engine->top_k : trace->top_k};
}

bool job_has_length_only_traces(const Job *job) {
    for (size_t i = 0; i < job->traces->count; i++) {
        if (!job->traces->items[i].tokens) return true;
    }
    return false;
}

int job_context(const Job *job) {
    int context = job->target->config.context;
    return drafter_has(&job->spec, TRAIT_FOLDER)
               ? min_int(context, job->draft_model->config.context)
               : context;
}

bool job_tap_needs(const Job *job, DrafterNeeds *needs, Error *err) {
    Drafter *drafter = NULL;
    DrafterSetup setup = {&job->spec, job->target, job->draft_model, job->traces, false};
    bool ok = !drafter_has(&job->spec, TRAIT_TAPS) || drafter_open(&drafter, &setup, err);
    *needs = drafter_needs(drafter);
    drafter_close(drafter);
    return ok;
}

// The parts of each model that the job needs. One model may stand in both places.
typedef struct {
    unsigned target, second;
} Parts;

static Parts parts_needed(const Job *job, unsigned target_parts) {
    Parts parts = {target_parts, 0};
    const DrafterType *type = drafter_type(&job->spec);
    if (!type) return parts;
    parts.target |= type->target_parts;
    *(job->draft_model == job->target ? &parts.target : &parts.second) |= type->folder_parts;
    return parts;
}

static size_t sum_parts(const Job *job, unsigned target_parts,
                        size_t (*bytes)(const Model *, unsigned)) {
    Parts parts = parts_needed(job, target_parts);
    return bytes(job->target, parts.target) +
           (parts.second ? bytes(job->draft_model, parts.second) : 0);
}

size_t job_weight_bytes(const Job *job, unsigned target_parts) {
    return sum_parts(job, target_parts, model_bytes);
}

bool job_load(const Job *job, unsigned target_parts, Error *err) {
    Parts parts = parts_needed(job, target_parts);
    return model_load(job->target, parts.target, err) &&
           (!parts.second || model_load(job->draft_model, parts.second, err));
}

bool job_fit_memory(const Job *job, unsigned target_parts, int64_t least_tokens, MemoryPlan *memory,
                    Error *err) {
    Device *device = job->target->device;
    if (device_info(device)->kind == DEVICE_CUDA) memory->working += GPU_RESERVE;
    memory->available =
        device_free_bytes(device) + sum_parts(job, target_parts, model_loaded_bytes);
    size_t fixed = memory->weights + memory->working;
    size_t left = memory->available > fixed ? memory->available - fixed : 0;
    size_t per_token = memory->cache_bytes_per_token;
    memory->tokens_that_fit = (int64_t)(left / (per_token ? per_token : 1));
    if (memory->tokens_that_fit >= least_tokens) return true;
    double cache = (double)least_tokens * (double)per_token;
    const char *advice =
        memory->weights > memory->available / 2 && target_parts & MODEL_LAYERS
            ? "For acceptance, mode = scan holds one layer at a time; for latency, use "
              "tensor_parallel or layers"
            : "Lower batch_size, prefill_chunk, context or max_tokens";
    return error_input(
        err,
        "the run needs %s (weights %s, working memory %s, cache %s for %lld tokens), "
        "but %s has %s free. %s",
        byte_size((double)fixed + cache).text, byte_size((double)memory->weights).text,
        byte_size((double)memory->working).text, byte_size(cache).text, (long long)least_tokens,
        device_info(device)->name, byte_size((double)memory->available).text, advice);
}

bool job_report_progress(const Job *job, const char *phase, double done, Error *err) {
    if (job->target && !device_check(job->target->device, err)) return false;
    const Progress *progress = &job->progress;
    return !progress->report || progress->report(progress->context, phase, done) ||
           error_run(err, "interrupted");
}

TraceRow job_trace_row(const Job *job, const Trace *trace) {
    return (TraceRow){.id = trace->id,
                      .category = trace->category,
                      .prompt_tokens = trace->prompt_length,
                      .output_tokens = trace->length - trace->prompt_length,
                      .temperature = first_known(job->engine.temperature, trace->temperature, 0),
                      .arrival_s = NAN,
                      .first_token_s = NAN,
                      .finish_s = NAN};
}

void trace_row_add_round(TraceRow *row, const RoundRow *round) {
    row->num_drafts += round->drafted > 0;
    row->num_draft_tokens += round->drafted;
    row->num_accepted_tokens += round->accepted;
}

void trace_row_set_fit(TraceRow *row, const Fit *fit) {
    row->scored_tokens = fit->tokens;
    row->argmax_tokens = fit->argmax_tokens;
    row->logprob = fit->logprob;
    row->excess_surprise = fit->excess_surprise;
}

void job_put_facts(const Job *job, const MemoryPlan *memory, json_t *facts) {
    const ModelConfig *config = &job->target->config;
    // The cache of a scan, or of a drafter alone, says nothing about serving the model.
    if (job->engine.mode != MODE_SCAN && !uses_saved_states(&job->engine)) {
        json_put_int(facts, "cache_bytes_per_token", (int64_t)memory->cache_bytes_per_token);
        json_put_int(facts, "cache_tokens", memory->cache_tokens);
        json_put_int(facts, "tokens_that_fit", memory->tokens_that_fit);
    }
    json_put_int(facts, "weight_bytes", (int64_t)memory->weights);
    DrafterNeeds needs;
    job_tap_needs(job, &needs, &(Error){0});
    if (needs.taps.count) json_put_text(facts, "taps_read", numbers_text(&needs.taps).text);
    if (needs.length_matters) json_put_int(facts, "drafts_depend_on_length", 1);
    json_put_int(facts, "layers", config->layers);
    json_put_int(facts, "full_layers", config->full_layers);
    json_put_int(facts, "routed_experts", config->routing.experts);
    json_put_int(facts, "length_only", job_has_length_only_traces(job));
}
