#include "sim/experiment/resources.h"

#include "sim/engine/job.h"
#include "sim/experiment/scan_outcomes.h"
#include "sim/spec/conventions.h"
#include "sim/spec/drafters/folder.h"
#include "sim/spec/rules.h"

#include <string.h>

// Takes over `note`.
static void tell_once(Resources *resources, char *note) {
    if (resources->notify && !strstr(text_string(&resources->told), note)) {
        resources->notify("%s", note);
        text_append(&resources->told, note);
    }
    free(note);
}

static int gpu_count(Resources *resources) {
    if (resources->gpus_counted) return resources->gpus;
    resources->gpus_counted = true;
    resources->gpus = device_gpu_count(&resources->why_no_gpu);
    if (resources->notify && resources->gpus && resources->shard.local_count > resources->gpus) {
        resources->notify("warning: %d processes on this host and %d visible GPUs; processes that "
                          "share a GPU measure each other's work",
                          resources->shard.local_count, resources->gpus);
    }
    return resources->gpus;
}

static bool chosen(const json_t *point, const char *name, const char *choice) {
    return string_equals(json_text_or(point, name, "auto"), choice);
}

const char *resources_choose_device(Resources *resources, json_t *point) {
    if (chosen(point, "device", "auto")) {
        json_put_text(point, "device", gpu_count(resources) ? "cuda" : "cpu");
        if (!resources->gpus)
            tell_once(resources, string_format("using the CPU: %s", resources->why_no_gpu.message));
    }
    bool on_cpu = chosen(point, "device", "cpu");
    if (chosen(point, "dtype", "auto")) json_put_text(point, "dtype", on_cpu ? "fp32" : "bf16");
    return on_cpu && chosen(point, "dtype", "bf16")
               ? "dtype = bf16 needs a GPU; the CPU computes in fp32"
               : NULL;
}

static void close_slot(ModelSlot *slot) {
    model_close(&slot->model);
    free(slot->key);
    *slot = (ModelSlot){0};
}

void resources_release_device(Resources *resources) {
    close_slot(&resources->target);
    close_slot(&resources->draft);
    device_close(resources->device);
    resources->device = NULL;
}

bool resources_open_device(Resources *resources, const json_t *point, Error *err) {
    DeviceKind kind = chosen(point, "device", "cuda") ? DEVICE_CUDA : DEVICE_CPU;
    DType dtype = chosen(point, "dtype", "bf16") ? DTYPE_BF16 : DTYPE_FP32;
    const DeviceInfo *open = resources->device ? device_info(resources->device) : NULL;
    if (open && open->kind == kind && open->dtype == dtype) return true;
    resources_release_device(resources);
    int index = 0;
    if (kind == DEVICE_CUDA) {
        int gpus = gpu_count(resources);
        if (!gpus) return error_input(err, "device = cuda: %s", resources->why_no_gpu.message);
        index = resources->shard.local_index % gpus;
    }
    return device_open(&resources->device, kind, index, dtype, err);
}

// Takes over `key`. True if `*held` was the same; otherwise `key` replaces it.
static bool holds(char **held, char *key) {
    bool same = string_equals(*held, key);
    free(*held);
    *held = key;
    return same;
}

// The path and the values of every setting that lies in this member of Settings, so that no new one
// can be forgotten.
#define KEY_OF(point, member, path)                                                                \
    key_of(point, offsetof(Settings, member), sizeof(((Settings *)0)->member), path)

static char *key_of(const json_t *point, size_t offset, size_t size, const char *path) {
    Text key = {0};
    for (size_t i = 0; i < run_settings.count; i++) {
        const Setting *setting = &run_settings.rows[i];
        if (setting->offset < offset || setting->offset >= offset + size) continue;
        value_append(&key, json_object_get(point, setting->name));
        text_append(&key, "\n");
    }
    text_append(&key, path);
    return text_take(&key);
}

// Takes over `key`. If the slot held another, it is now empty.
static bool slot_holds(ModelSlot *slot, char *key) {
    if (holds(&slot->key, key)) return true;
    model_close(&slot->model);
    *slot = (ModelSlot){.key = slot->key};
    return false;
}

static bool check_is_model(const char *path, const ModelOptions *options, Error *err) {
    const DrafterType *type;
    ModelConfig layers;
    return draft_folder_identify(path, options, &type, &layers, err) &&
           (!type ||
            error_input(err, "%s: this is no target: use it with drafter = %s as draft_model", path,
                        type->name));
}

static bool open_target(Resources *resources, const Settings *settings, Error *err) {
    ModelSlot *slot = &resources->target;
    ModelOptions options = settings->loading;
    options.serving_epsilon = conventions_of(&settings->spec)->serving_epsilon;
    char *place = string_format("%d %s", options.serving_epsilon, settings->model);
    bool held = slot_holds(slot, KEY_OF(resources->point, loading, place));
    free(place);
    if (held || (check_is_model(settings->model, &options, err) &&
                 model_open(&slot->model, resources->device, settings->model, &options, err))) {
        return true;
    }
    close_slot(slot);
    return false;
}

bool model_slot_digest(ModelSlot *slot, Error *err) {
    return slot->digest.hex[0] || weight_source_digest(slot->model.source, &slot->digest, err);
}

static bool open_draft_model(Resources *resources, const Settings *settings, Job *job, Error *err) {
    ModelSlot *slot = &resources->draft;
    if (!drafter_has(&job->spec, TRAIT_FOLDER) || !settings->draft_model) {
        close_slot(slot);
        return true;
    }
    const DrafterType *type = drafter_type(&job->spec);
    job->draft_model = &slot->model;
    if (slot_holds(slot, string_format("%s %s\n%s", type->name, settings->draft_model,
                                       resources->target.key)) ||
        draft_folder_open(&slot->model, settings->draft_model, &job->spec, job->target, err)) {
        return true;
    }
    close_slot(slot);
    return false;
}

static bool check_activations(const Model *target, Error *err) {
    return target->options.activations != ACTIVATIONS_FP8 ||
           weight_source_has_fp8(target->source) ||
           error_input(err, "%s has no FP8 weights, and activations = fp8 rounds only their inputs",
                       target->path);
}

// Engines disagree about which layers a config means, and run a misused drafter without a word.
static bool tell_of_drafter(Resources *resources, const Job *job, Error *err) {
    if (!job->draft_model) return true;
    Job correct = *job;
    correct.spec.faults = 0;
    DrafterNeeds needs;
    if (!job_tap_needs(&correct, &needs, err)) return false;
    const char *name = drafter_name(job->spec.drafter), *path = job->draft_model->path;
    if (needs.taps.count) {
        tell_once(resources, string_format("%s reads taps %s of the target's 0 to %d, from %s",
                                           name, numbers_text(&needs.taps).text,
                                           job->target->config.full_layers, needs.taps_origin));
    }
    if (needs.lacks_map) {
        tell_once(resources,
                  string_format("warning: %s has a reduced vocabulary but no tensor d2t, "
                                "so it drafts the target's first tokens, as in vLLM",
                                path));
    }
    if (needs.trained_length > 0 && job->spec.draft_length > needs.trained_length) {
        tell_once(resources, string_format("warning: by its block_size, %s was trained for a "
                                           "draft_length of at most %d",
                                           path, needs.trained_length));
    }
    return true;
}

static void close_traces(Resources *resources) {
    traces_free(&resources->traces);
    free(resources->traces_key);
    resources->traces = (TraceSet){0};
    resources->traces_key = NULL;
}

static bool open_traces(Resources *resources, const Settings *settings, Job *job, Error *err) {
    if (!settings->traces) return true;
    job->traces = &resources->traces;
    if (holds(&resources->traces_key, KEY_OF(resources->point, filter, settings->traces)))
        return true;
    traces_free(&resources->traces);
    resources->traces = (TraceSet){0};
    if (!traces_load(&resources->traces, settings->traces, &settings->filter, err)) {
        close_traces(resources);
        return false;
    }
    resources->traces_digest = traces_digest(&resources->traces);
    return true;
}

static bool open_outcomes(Resources *resources, const Settings *settings, Job *job, Error *err) {
    scan_outcomes_free(&resources->outcomes);
    if (!settings->accept_from || !job_is_scripted(job) || !job->traces) return true;
    job->spec.outcomes = &resources->outcomes;
    return scan_outcomes_read(&resources->outcomes, &resources->outcomes_digest, settings,
                              job->traces, err);
}

bool resources_open(Resources *resources, json_t *point, Job *job, Error *err) {
    json_incref(point);
    json_decref(resources->point);
    resources->point = point;
    const char *conflict = resources_choose_device(resources, point);
    if (conflict) return error_input(err, "%s", conflict);
    Settings settings;
    settings_fill(&run_settings, point, &settings);
    *job =
        (Job){.target = &resources->target.model, .engine = settings.engine, .spec = settings.spec};
    if (!settings.model && resources->takes_no_target && !needs_target(&job->engine, &job->spec)) {
        job->target = NULL;
        return resources_open_device(resources, point, err) &&
               open_traces(resources, &settings, job, err);
    }
    if (!settings.model) return error_input(err, "the setting model = FOLDER is missing");
    return resources_open_device(resources, point, err) && open_target(resources, &settings, err) &&
           check_activations(job->target, err) &&
           open_draft_model(resources, &settings, job, err) &&
           tell_of_drafter(resources, job, err) &&
           rule_find_tokens(&job->spec, settings.model, err) &&
           open_traces(resources, &settings, job, err) &&
           open_outcomes(resources, &settings, job, err);
}

bool resources_open_sweep(Resources *resources, const Sweep *sweep, Job *job, Error *err) {
    json_t *point = sweep_only_point(sweep, err);
    bool ok = point && resources_open(resources, point, job, err);
    json_decref(point);
    return ok;
}

void resources_close(Resources *resources) {
    resources_release_device(resources);
    close_traces(resources);
    scan_outcomes_free(&resources->outcomes);
    json_decref(resources->point);
    resources->point = NULL;
    text_free(&resources->told);
}
