#include "sim/experiment/run_study.h"

#include "sim/engine/job.h"
#include "sim/model/attention/attention.h"
#include "sim/scan/states.h"
#include "sim/spec/drafters/drafter.h"

#include <math.h>

// Where all traces agree on their own sampling, that number is the setting's resolved value.
static void resolve_sampling(const Job *job, json_t *settings) {
    const TraceSet *traces = job->traces;
    double temperature = NAN, top_p = NAN;
    int top_k = 0;
    bool one_temperature = true, one_top_p = true, one_top_k = true;
    for (size_t i = 0; i < traces->count; i++) {
        const Trace *trace = &traces->items[i];
        double own_temperature = isnan(trace->temperature) ? 0 : trace->temperature;
        double own_top_p = isnan(trace->top_p) ? 1 : trace->top_p;
        if (i == 0) temperature = own_temperature, top_p = own_top_p, top_k = trace->top_k;
        one_temperature &= own_temperature == temperature;
        one_top_p &= own_top_p == top_p;
        one_top_k &= trace->top_k == top_k;
    }
    if (one_temperature && isnan(job->engine.temperature)) {
        json_put_real(settings, "temperature", temperature);
    }
    if (one_top_p && isnan(job->engine.top_p)) json_put_real(settings, "top_p", top_p);
    if (one_top_k && job->engine.top_k < 0) json_put_int(settings, "top_k", top_k);
}

// Without latent attention its settings take their defaults, so that they make no new run.
// Returns whether any changed.
static bool reset_latent_settings(Resources *resources, const Job *job, json_t *settings) {
    static const char *const names[] = {"attention", "query_len", "planner"};
    const ModelConfig *target = &job->target->config;
    if (target->attention->has_decode_path ||
        (job->draft_model && job->draft_model->config.attention->has_decode_path)) {
        return false;
    }
    bool any = false;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        json_t *standard = setting_default(setting_find(&run_settings, names[i], &(Error){0}));
        bool changed = !json_equal(standard, json_object_get(settings, names[i]));
        json_object_set_new(settings, names[i], standard);
        any |= changed;
        if (!changed || !resources->notify || resources->idle_explained >> i & 1) continue;
        resources->idle_explained |= 1u << i;
        resources->notify("warning: %s has no effect: it needs an MLA model, and this %s has "
                          "grouped-query attention",
                          names[i], target->family);
    }
    return any;
}

static void note_contents(Point *point, const char *setting, Digest digest) {
    char *name = string_format("%s_hash", setting);
    json_put_text(point->contents, setting, digest.hex);
    json_put_text(point->provenance, name, digest.hex);
    free(name);
}

static bool resolve_contents(Resources *resources, const Job *job, Point *point, Error *err) {
    if (job->target) {
        if (!model_slot_digest(&resources->target, err)) return false;
        note_contents(point, "model", resources->target.digest);
    }
    note_contents(point, "traces", resources->traces_digest);
    if (job->draft_model) {
        if (!model_slot_digest(&resources->draft, err)) return false;
        note_contents(point, "draft_model", resources->draft.digest);
    }
    if (job->spec.drafts && drafter_has(&job->spec, TRAIT_FILE)) {
        Digest digest;
        if (!digest_of_file(job->spec.drafts, &digest, err)) return false;
        note_contents(point, "drafts", digest);
    }
    if (job->spec.outcomes) note_contents(point, "accept_from", resources->outcomes_digest);
    // The states follow from model and traces, so only their use matters.
    if (job->engine.states) json_put_text(point->contents, "states", "used");
    return true;
}

// Hashing a production checkpoint takes minutes, which a point that cannot run should not cost.
static bool check_before_hashing(const Resources *resources, const Job *job, Error *err) {
    size_t bytes = weight_source_bytes_to_hash(job->target->source);
    if (job->draft_model) bytes += weight_source_bytes_to_hash(job->draft_model->source);
    if (!bytes) return true;
    MemoryPlan unused;
    if (!job_check(job, &unused, err)) return false;
    if (resources->notify) {
        resources->notify("reading %s of weights to hash them; later runs remember the hash",
                          byte_size((double)bytes).text);
    }
    return true;
}

static bool resolve_target(Resources *resources, Job *job, Point *point, Error *err) {
    if (reset_latent_settings(resources, job, point->settings) &&
        !resources_open(resources, point->settings, job, err)) {
        return false;
    }
    if (!job->target) return true;
    point->skipped = job_conflict(&job->target->options, &job->engine, &job->spec);
    return point->skipped || check_before_hashing(resources, job, err);
}

// Scans that differ only in draft length.
static Digest scan_family(const Point *point) {
    Point any_length = *point;
    any_length.settings = json_copy(point->settings);
    json_put_int(any_length.settings, "draft_length", MAX_DRAFT_LENGTH);
    Digest family = point_pairing_key(&run_settings, &any_length);
    json_decref(any_length.settings);
    return family;
}

static bool resolve(void *context, Point *point, Error *err) {
    static const char *const kinds[] = {
        [MODE_REPLAY] = "replay", [MODE_SCAN] = "scan", [MODE_LIVE] = "live"};
    Resources *resources = context;
    Settings settings;
    settings_fill(&run_settings, point->settings, &settings);
    if (!settings.model && needs_target(&settings.engine, &settings.spec)) {
        return error_input(err, "the setting model = FOLDER is missing; only a scan with drafter = "
                                "ngram or recorded, and no states, does without");
    }
    if (!settings.traces) return error_input(err, "the setting traces = FILE is missing");
    if (!settings.model) { // all its work is the host's
        json_put_text(point->settings, "device", "cpu");
        json_put_text(point->settings, "dtype", "fp32");
    }
    point->kind = kinds[settings.engine.mode];
    settings.loading.attention = ATTENTION_ABSORBED; // until the model says whether it applies
    point->skipped = job_conflict(&settings.loading, &settings.engine, &settings.spec);
    if (!point->skipped) point->skipped = resources_choose_device(resources, point->settings);
    if (point->skipped) return true;

    Job job;
    if (!resources_open(resources, point->settings, &job, err) ||
        (job.target && !resolve_target(resources, &job, point, err)))
        return false;
    if (point->skipped) return true;
    if (!resolve_contents(resources, &job, point, err)) return false;
    provenance_add_device(point->provenance, device_info(resources->device));
    resolve_sampling(&job, point->settings);
    point->folder = job.engine.states;
    if (job.engine.mode == MODE_SCAN) {
        point->family = scan_family(point);
        point->must_run = job.engine.states && !states_check_saved(&job, &(Error){0});
    }
    return true;
}

static bool check(void *context, const Point *point, MemoryPlan *memory, Error *err) {
    Job job;
    return resources_open(context, point->settings, &job, err) && job_check(&job, memory, err);
}

static int draft_length_of(const Point *point) {
    return (int)json_int_or(point->settings, "draft_length", 0);
}

// A long sweep opens its inputs again, and a run must not be stored under other contents' keys.
static bool check_unchanged(Resources *resources, const Job *job, const Point *point, Error *err) {
    Point now;
    point_init(&now, NULL);
    bool ok = resolve_contents(resources, job, &now, err) &&
              (json_equal(now.contents, point->contents) ||
               error_run(err, "an input changed after the sweep began; run it again"));
    point_free(&now);
    return ok;
}

// A live run keeps only a trace's prompt, and makes its copies differ where it samples.
static int64_t count_duplicate_traces(const Job *job) {
    json_t *seen = json_object();
    int64_t duplicates = 0;
    bool live = job->engine.mode == MODE_LIVE;
    for (size_t i = 0; !job->engine.steady_steps && i < job->traces->count; i++) {
        const Trace *trace = &job->traces->items[i];
        double temperature =
            isnan(job->engine.temperature) ? trace->temperature : job->engine.temperature;
        if (!trace->tokens || (live && temperature > 0)) continue;
        size_t length = (size_t)(live ? trace->prompt_length : trace->length);
        Digest text = digest_of(trace->tokens, length * sizeof *trace->tokens);
        duplicates += json_object_get(seen, text.hex) != NULL;
        json_put_bool(seen, text.hex, true);
    }
    json_decref(seen);
    return duplicates;
}

static bool compute(void *context, const Batch *batch, Error *err) {
    Resources *resources = context;
    const Point *longest = batch->points[0];
    for (size_t i = 1; i < batch->count; i++) {
        if (draft_length_of(batch->points[i]) > draft_length_of(longest))
            longest = batch->points[i];
    }
    Job job;
    if (!resources_open(resources, longest->settings, &job, err)) return false;
    if (!check_unchanged(resources, &job, longest, err)) return false;
    job.progress = batch->progress;
    for (size_t i = 0; i < batch->count; i++)
        job.scan_lengths |= 1ull << draft_length_of(batch->points[i]);
    Scan *scan = NULL;
    bool ok = job.engine.mode != MODE_SCAN || scan_run(&job, &scan, err);
    for (size_t i = 0; ok && i < batch->count; i++) {
        Record record;
        record_init(&record);
        json_put_int(record.facts, "duplicate_traces", count_duplicate_traces(&job));
        if (scan) scan_count(scan, draft_length_of(batch->points[i]), &record);
        ok = (scan || engine_run(&job, &record, err)) &&
             batch->deliver(batch->context, i, &record, err);
        record_free(&record);
    }
    scan_free(scan);
    if (!ok) resources_release_device(resources);
    return ok;
}

Study run_study(Resources *resources) {
    resources->takes_no_target = true;
    return (Study){&run_settings, resources, resolve, check, compute};
}
