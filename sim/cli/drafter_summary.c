#include "sim/cli/drafter_summary.h"

#include "sim/model/attention/attention.h"
#include "sim/spec/drafters/folder.h"

void summarize_draft_folder(const DrafterType *type, const ModelConfig *layers, json_t *object,
                            Text *lines) {
    json_t *sizes = json_object();
    json_put_text(object, "drafter", type->name);
    text_printf(lines, "drafter     %s: %d layer%s, hidden %d, a head of %d tokens\n            ",
                type->name, layers->layers, layers->layers == 1 ? "" : "s", layers->hidden,
                layers->head_rows);
    layers->attention->describe(layers, sizes, lines);
    text_append(lines, "\n");
    json_decref(sizes);
}

static void summarize_needs(Drafter *drafter, const DeviceInfo *device, DrafterSummary *summary) {
    const Model *folder = drafter->setup.folder;
    const ModelConfig *config = &folder->config;
    WeightBytes parts = drafter->type->folder_parts ? weight_source_bytes(folder->source, device)
                                                    : (WeightBytes){0};
    Loader loader = model_loader(folder, NULL);
    loader.device = device;
    if (drafter->type->place) drafter->type->place(drafter, &loader);
    CacheLayout cache = cache_layout_of(config, device->dtype, ANY_LAYER, config->layers);
    summary->weight_bytes = parts.ends + parts.layers + loader.bytes;
    summary->cache_bytes_per_token = cache_layout_token_bytes(&cache);
    json_t *object = summary->object;
    Text *lines = &summary->lines;
    json_put_int(object, "drafter_weight_bytes", (int64_t)summary->weight_bytes);
    json_put_int(object, "drafter_cache_bytes_per_token", (int64_t)summary->cache_bytes_per_token);
    text_printf(lines, "            it adds %s of weights%s, and %zu cache bytes per token\n",
                byte_size((double)summary->weight_bytes).text,
                drafter->type->place ? " (with the target's embedding and head where they fit)"
                                     : "",
                summary->cache_bytes_per_token);
    const Numbers *taps = &drafter->needs.taps;
    json_t *list = json_array();
    for (int i = 0; i < taps->count; i++)
        json_array_append_new(list, json_integer(taps->values[i]));
    json_object_set_new(object, "taps", list);
    if (taps->count)
        text_printf(lines, "taps        %s, from %s\n", numbers_text(taps).text,
                    drafter->needs.taps_origin);
}

bool summarize_drafter(const Settings *settings, const DeviceInfo *device, DrafterSummary *summary,
                       Error *err) {
    *summary = (DrafterSummary){.object = json_object()};
    ModelOptions options = settings->loading;
    options.weights = WEIGHTS_SYNTHETIC;
    Device *host = NULL;
    Model target = {0}, folder = {0};
    Drafter *drafter = NULL;
    bool ok =
        device_open(&host, DEVICE_CPU, 0, DTYPE_FP32, err) &&
        model_open(&target, host, settings->model, &options, err) &&
        draft_folder_open(&folder, settings->draft_model, &settings->spec, &target, err) &&
        drafter_open(&drafter,
                     &(DrafterSetup){.spec = &settings->spec, .target = &target, .folder = &folder},
                     err);
    if (ok) {
        summarize_draft_folder(drafter->type, &folder.config, summary->object, &summary->lines);
        summarize_needs(drafter, device, summary);
    }
    drafter_close(drafter);
    model_close(&folder);
    model_close(&target);
    device_close(host);
    return ok;
}

void drafter_summary_free(DrafterSummary *summary) {
    json_decref(summary->object);
    text_free(&summary->lines);
    *summary = (DrafterSummary){0};
}
