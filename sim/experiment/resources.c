#include "sim/experiment/resources.h"

static int gpu_count(Workbench *bench) {
    if (bench->gpus_counted) return bench->gpus;
    bench->gpus_counted = true;
    bench->gpus = device_gpu_count(&bench->why_no_gpu);
    if (bench->notify && bench->gpus && bench->shard.local_count > bench->gpus) {
        bench->notify("warning: %d processes on this host and %d visible GPUs; processes that "
                      "share a GPU measure each other's work",
                      bench->shard.local_count, bench->gpus);
    }
    return bench->gpus;
}

static bool chosen(const json_t *point, const char *name, const char *choice) {
    return string_equals(json_text_or(point, name, "auto"), choice);
}

const char *workbench_choose_device(Workbench *bench, json_t *point) {
    if (chosen(point, "device", "auto")) {
        json_put_text(point, "device", gpu_count(bench) ? "cuda" : "cpu");
        if (!bench->gpus && bench->notify && !bench->choice_explained) {
            bench->notify("using the CPU: %s", bench->why_no_gpu.message);
        }
        bench->choice_explained = true;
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

void workbench_release_device(Workbench *bench) {
    close_slot(&bench->target);
    close_slot(&bench->draft);
    device_close(bench->device);
    bench->device = NULL;
}

bool workbench_open_device(Workbench *bench, const json_t *point, Error *err) {
    DeviceKind kind = chosen(point, "device", "cuda") ? DEVICE_CUDA : DEVICE_CPU;
    DType dtype = chosen(point, "dtype", "bf16") ? DTYPE_BF16 : DTYPE_FP32;
    const DeviceInfo *open = bench->device ? device_info(bench->device) : NULL;
    if (open && open->kind == kind && open->dtype == dtype) return true;
    workbench_release_device(bench);
    int index = 0;
    if (kind == DEVICE_CUDA) {
        int gpus = gpu_count(bench);
        if (!gpus) return error_input(err, "device = cuda: %s", bench->why_no_gpu.message);
        index = bench->shard.local_index % gpus;
    }
    return device_open(&bench->device, kind, index, dtype, err);
}

// Takes over `key`. True if `*held` was the same; otherwise `key` replaces it.
static bool holds(char **held, char *key) {
    bool same = string_equals(*held, key);
    free(*held);
    *held = key;
    return same;
}

static bool open_model(ModelSlot *slot, Device *device, const char *path, ModelOptions options,
                       Error *err) {
    if (holds(&slot->key, string_format("%d %d %d %d %s", options.attention, options.weights,
                                        options.tensor_parallel, options.layers, path))) {
        return true;
    }
    model_close(&slot->model);
    *slot = (ModelSlot){.key = slot->key};
    if (model_open(&slot->model, device, path, &options, err)) return true;
    close_slot(slot);
    return false;
}

bool model_slot_digest(ModelSlot *slot, Error *err) {
    return slot->digest.hex[0] || weight_source_digest(slot->model.source, &slot->digest, err);
}

static bool open_draft_model(Workbench *bench, const Settings *settings, Job *job, Error *err) {
    if (settings->spec.drafter != DRAFTER_DRAFT_MODEL || !settings->spec.draft_length) {
        close_slot(&bench->draft);
        return true;
    }
    if (!settings->draft_model) {
        return error_input(err, "drafter = draft_model needs the setting draft_model = FOLDER");
    }
    ModelOptions options = settings->loading;
    options.layers = 0; // `layers` counts the target's
    job->draft_model = &bench->draft.model;
    return open_model(&bench->draft, bench->device, settings->draft_model, options, err);
}

static void close_traces(Workbench *bench) {
    traces_free(&bench->traces);
    free(bench->traces_key);
    bench->traces = (TraceSet){0};
    bench->traces_key = NULL;
}

static bool open_traces(Workbench *bench, const Settings *settings, Job *job, Error *err) {
    if (!settings->traces) return true;
    job->traces = &bench->traces;
    const TraceFilter *filter = &settings->filter;
    if (holds(&bench->traces_key,
              string_format("%d %d %d %s\n%s", filter->min_tokens, filter->max_tokens,
                            filter->max_traces, filter->categories ? filter->categories : "",
                            settings->traces))) {
        return true;
    }
    traces_free(&bench->traces);
    bench->traces = (TraceSet){0};
    if (!traces_load(&bench->traces, settings->traces, filter, err)) {
        close_traces(bench);
        return false;
    }
    bench->traces_digest = traces_digest(&bench->traces);
    return true;
}

bool workbench_open(Workbench *bench, json_t *point, Job *job, Error *err) {
    json_incref(point);
    json_decref(bench->point);
    bench->point = point;
    const char *conflict = workbench_choose_device(bench, point);
    if (conflict) return error_input(err, "%s", conflict);
    Settings settings;
    settings_fill(&run_settings, point, &settings);
    *job = (Job){.target = &bench->target.model, .engine = settings.engine, .spec = settings.spec};
    if (!settings.model) return error_input(err, "the setting model = FOLDER is missing");
    return workbench_open_device(bench, point, err) &&
           open_model(&bench->target, bench->device, settings.model, settings.loading, err) &&
           open_draft_model(bench, &settings, job, err) && open_traces(bench, &settings, job, err);
}

bool workbench_open_sweep(Workbench *bench, const Sweep *sweep, Job *job, Error *err) {
    json_t *point = sweep_only_point(sweep, err);
    bool ok = point && workbench_open(bench, point, job, err);
    json_decref(point);
    return ok;
}

void workbench_close(Workbench *bench) {
    workbench_release_device(bench);
    close_traces(bench);
    json_decref(bench->point);
    bench->point = NULL;
}
