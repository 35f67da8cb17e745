// Settings that make no sense together.
#include "sim/engine/job.h"
#include "sim/spec/faults.h"
#include "sim/spec/rules.h"

static const char *fault_conflict(const EngineOptions *engine, const SpecOptions *spec) {
    for (FaultId id = 0; id < FAULT_COUNT; id++) {
        if (!has_fault(spec->faults, id)) continue;
        if (!fault_suits(id, spec)) {
            return "this fault needs a part that the drafter lacks; 'specsim faults' says which "
                   "drafters have it";
        }
        if (fault_catalogue[id].needs_rounds && engine->mode == MODE_SCAN) {
            return "a scan cannot show a fault in the bookkeeping of rounds: use mode = replay";
        }
        if (fault_catalogue[id].needs_mixed && !mixes_steps(engine))
            return "this fault needs scheduler = mixed, and no steady_steps";
        if (fault_catalogue[id].needs_prefix_cache && !shares_prefixes(engine))
            return "this fault needs prefix_cache = on, and no steady_steps";
    }
    if (has_fault(spec->faults, FAULT_PADDED_STALE) && spec->padding == PADDING_UNPADDED) {
        return "padding = unpadded runs no rejected rows, so it cannot have fault = padded_stale";
    }
    if (has_fault(spec->faults, FAULT_FILLER_WRITES) && !engine->cuda_graph) {
        return "fault = filler_writes needs the filler rows of cuda_graph = on";
    }
    return NULL;
}

static const char *scan_conflict(const ModelOptions *model, const SpecOptions *spec) {
    bool network = drafter_has(spec, TRAIT_NETWORK);
    if (spec->acceptance != ACCEPTANCE_EXACT) return "mode = scan needs acceptance = exact";
    if (spec->speculate_below_batch) return "a scan has no batches for speculate_below_batch";
    if (spec->by_batch.count) return "a scan has no batches for draft_length_by_batch";
    if (!network) return NULL;
    if (spec->padding == PADDING_STALE) {
        return "a scan cannot show padded_stale, which depends on earlier rounds: use mode = "
               "replay";
    }
    if (spec->draft_confidence > 0) {
        return "a scan follows only drafts that match, so draft_confidence needs mode = replay";
    }
    if (model->attention == ATTENTION_MHA) return "a scan drafts over latents, not attention = mha";
    return NULL;
}

static const char *acceptance_conflict(const ModelOptions *model, const EngineOptions *engine,
                                       const SpecOptions *spec) {
    bool scripted = spec->acceptance == ACCEPTANCE_SCRIPTED;
    if (model_is_made_up(model) && !scripted) {
        return "acceptance means nothing with synthetic weights, tensor_parallel or fewer layers: "
               "use acceptance = scripted";
    }
    if (rule_needs_live(spec->acceptance) && engine->mode != MODE_LIVE) {
        return "this acceptance rule changes the text or how it is drawn, so it needs mode = live";
    }
    if (scripted && engine->mode != MODE_REPLAY) return "acceptance = scripted needs mode = replay";
    for (int i = 1; scripted && i < spec->accept_rates.count; i++) {
        if (spec->accept_rates.values[i] <= spec->accept_rates.values[i - 1]) continue;
        return "accept_rates may not rise: each is the share of all rounds that accept that draft";
    }
    return NULL;
}

static const char *engine_conflict(const ModelOptions *model, const EngineOptions *engine,
                                   const SpecOptions *spec) {
    if (model->cache_dtype != CACHE_DTYPE_AUTO && model->attention == ATTENTION_MHA) {
        return "an FP8 cache holds latents, which attention = mha does not cache";
    }
    if (engine->mode != MODE_REPLAY && model_is_made_up(model)) {
        return "synthetic weights, tensor_parallel and fewer layers serve timing alone: use mode = "
               "replay";
    }
    if (model->activations == ACTIVATIONS_FP8 && model->attention == ATTENTION_MERGED) {
        return "attention = merged replaces FP8 projections with wider ones, so it cannot have "
               "activations = fp8";
    }
    if (engine->mode == MODE_SCAN) return NULL;
    if (engine->steady_steps && engine->request_rate > 0) {
        return "steady_steps keeps the batch full, so it cannot follow a request_rate";
    }
    if (mixes_steps(engine) && engine->prefill_chunk <= drafting_tokens(spec)) {
        return "this drafter takes a token of each request's budget, so prefill_chunk must be "
               "above 1";
    }
    if (!uses_saved_states(engine)) return NULL;
    if (engine->mode == MODE_LIVE) return "mode = live needs the target, not saved states";
    if (engine->steady_steps || engine->request_rate > 0) {
        return "a replay on saved states has no latencies for steady_steps or request_rate";
    }
    if (spec->draft_length > 0 && spec->acceptance != ACCEPTANCE_EXACT) {
        return "a replay on saved states needs acceptance = exact";
    }
    return NULL;
}

const char *job_conflict(const ModelOptions *model, const EngineOptions *engine,
                         const SpecOptions *spec) {
    const char *conflict = engine_conflict(model, engine, spec);
    if (spec->draft_length == 0) return conflict;
    if (!conflict) conflict = acceptance_conflict(model, engine, spec);
    if (!conflict) conflict = drafter_conflict(spec);
    if (!conflict && engine->steady_steps && drafter_has(spec, TRAIT_FILE) &&
        spec->acceptance != ACCEPTANCE_SCRIPTED) {
        conflict = "recorded drafts do not fit the recycled text of steady_steps: use acceptance = "
                   "scripted";
    }
    if (!conflict) conflict = fault_conflict(engine, spec);
    if (!conflict && engine->mode == MODE_SCAN) conflict = scan_conflict(model, spec);
    return conflict;
}
