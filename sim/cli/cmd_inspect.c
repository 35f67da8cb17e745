#include "base/io/sheet.h"
#include "sim/cli/drafter_summary.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/model/attention/attention.h"
#include "sim/model/footprint.h"
#include "sim/spec/drafters/folder.h"

#include <inttypes.h>

#define GIB 1073741824.0

enum { ATTENTION_KINDS = ATTENTION_MHA + 1, MAX_MEMORY_GIB = 1 << 20 };

static const Flag flags[] = {
    SET_FLAG,
    {.name = "memory", .value = "GIB", .help = "plan for a GPU with so much free memory"},
    {.name = "json", .help = "print one JSON object"},
};

typedef struct {
    Settings settings;
    DeviceInfo device;
    size_t free_bytes;
    Footprint paths[ATTENTION_KINDS];
    DrafterSummary drafters[ATTENTION_KINDS]; // zeroed unless the drafter has a folder
    int fewest_ranks, most_layers;            // that fit, on the chosen path
} Inspection;

static const Footprint *chosen_path(const Inspection *found) {
    return &found->paths[found->settings.loading.attention];
}

static const DrafterSummary *chosen_drafter(const Inspection *found) {
    return &found->drafters[found->settings.loading.attention];
}

static bool drafter_lacks_path(const Inspection *found, int kind) {
    return chosen_drafter(found)->object && !found->drafters[kind].object;
}

// A drafter with a folder takes the MTP layer's place.
static int64_t tokens_that_fit(const Inspection *found, int kind) {
    if (drafter_lacks_path(found, kind)) return 0;
    Footprint loaded = found->paths[kind];
    const DrafterSummary *drafter = &found->drafters[kind];
    if (drafter->object) {
        loaded.weight_bytes = loaded.bytes.ends + loaded.bytes.layers + drafter->weight_bytes;
        loaded.mtp_cache_bytes_per_token = drafter->cache_bytes_per_token;
    }
    return footprint_tokens(&loaded, found->free_bytes);
}

static bool weights_fit(const Inspection *found) {
    return tokens_that_fit(found, found->settings.loading.attention) > 0;
}

static const char *computing_type(const Inspection *found) {
    return found->device.dtype == DTYPE_BF16 ? "bf16" : "fp32";
}

static const char *stored_type(const ModelConfig *config) {
    static const char *const names[] = {
        [DTYPE_FP32] = "fp32", [DTYPE_BF16] = "bf16", [DTYPE_FP16] = "fp16"};
    const char *quantized = quantization_name(config->quantization.kind);
    return quantized ? quantized : names[config->stored_type];
}

static int expert_layers(const ModelConfig *config) {
    int count = 0;
    for (int i = 0; i < config->layers; i++) count += config->has_experts[i];
    return count;
}

static bool choose_device(Inspection *found, json_t *point, double memory_gib, Error *err) {
    if (memory_gib > 0) {
        DType dtype = found->settings.dtype == USE_FP32 ? DTYPE_FP32 : DTYPE_BF16;
        found->device = (DeviceInfo){.kind = DEVICE_CUDA, .dtype = dtype, .name = "a GPU"};
        found->free_bytes = (size_t)(memory_gib * GIB);
        return found->settings.device != USE_CPU ||
               error_input(err, "--memory plans for a GPU, but device = cpu");
    }
    Resources resources = {.notify = print_message};
    const char *conflict = resources_choose_device(&resources, point);
    bool ok =
        conflict ? error_input(err, "%s", conflict) : resources_open_device(&resources, point, err);
    if (ok) {
        found->device = *device_info(resources.device);
        found->free_bytes = device_free_bytes(resources.device);
    }
    resources_close(&resources);
    return ok;
}

static bool measure(Inspection *found, Error *err) {
    const char *path = found->settings.model;
    for (int kind = 0; kind < ATTENTION_KINDS; kind++) {
        Settings settings = found->settings;
        settings.loading.attention = kind;
        if (!footprint_of(&found->paths[kind], path, settings.loading, &found->device, err))
            return false;
        DrafterSummary *drafter = &found->drafters[kind];
        bool chosen = drafter == chosen_drafter(found);
        if (!drafter_has(&settings.spec, TRAIT_FOLDER) || !settings.draft_model ||
            summarize_drafter(&settings, &found->device, drafter, chosen ? err : &(Error){0}))
            continue;
        if (chosen) return false;
        drafter_summary_free(drafter);
    }
    size_t taken = chosen_drafter(found)->weight_bytes;
    size_t left = found->free_bytes > taken ? found->free_bytes - taken : 0;
    ModelOptions options = found->settings.loading;
    found->fewest_ranks = fewest_ranks_that_fit(path, options, &found->device, left);
    found->most_layers = most_layers_that_fit(path, options, &found->device, left);
    return true;
}

static json_t *geometry_json(const ModelConfig *config) {
    const struct {
        const char *name;
        int value;
    } sizes[] = {{"layers", config->layers},
                 {"full_layers", config->full_layers},
                 {"moe_layers", expert_layers(config)},
                 {"hidden_size", config->hidden},
                 {"vocab_size", config->vocabulary},
                 {"context", config->context},
                 {"heads", config->heads},
                 {"dense_width", config->dense_width},
                 {"routed_experts", config->routing.experts},
                 {"experts_per_token", config->routing.top_k},
                 {"expert_width", config->expert_width},
                 {"shared_width", config->shared_width}};
    json_t *object = json_object();
    json_put_text(object, "model_type", config->family);
    json_put_text(object, "stored_dtype", stored_type(config));
    json_put_bool(object, "has_mtp", config->has_mtp);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        json_put_int(object, sizes[i].name, sizes[i].value);
    Text words = {0};
    config->attention->describe(config, object, &words);
    text_free(&words);
    return object;
}

static void put_by_path(json_t *object, const char *key, int kind, int64_t value) {
    if (kind == 0) json_object_set_new(object, key, json_object());
    json_put_int(json_object_get(object, key), attention_name(kind), value);
}

static void print_json(const Inspection *found) {
    const Footprint *chosen = chosen_path(found);
    json_t *object = geometry_json(&chosen->config);
    json_put_text(object, "model", found->settings.model);
    json_put_int(object, "tensor_parallel", found->settings.loading.tensor_parallel);
    json_put_int(object, "total_parameters", chosen->parameters.total);
    json_put_int(object, "active_parameters", chosen->parameters.active);
    json_put_int(object, "mtp_parameters", chosen->parameters.mtp);
    json_put_text(object, "device", found->device.name);
    json_put_text(object, "dtype", computing_type(found));
    json_put_int(object, "free_bytes", (int64_t)found->free_bytes);
    for (int kind = 0; kind < ATTENTION_KINDS; kind++) {
        const Footprint *path = &found->paths[kind];
        put_by_path(object, "weight_bytes", kind, (int64_t)path->weight_bytes);
        put_by_path(object, "cache_bytes_per_token", kind, (int64_t)path->cache_bytes_per_token);
        put_by_path(object, "mtp_cache_bytes_per_token", kind,
                    (int64_t)path->mtp_cache_bytes_per_token);
        put_by_path(object, "tokens_that_fit", kind, tokens_that_fit(found, kind));
    }
    json_put_int(object, "largest_layer_bytes", (int64_t)chosen->bytes.largest_layer);
    json_put_bool(object, "fits", weights_fit(found));
    json_put_int(object, "tensor_parallel_that_fits", found->fewest_ranks);
    json_put_int(object, "layers_that_fit", found->most_layers);
    if (chosen_drafter(found)->object) json_object_update(object, chosen_drafter(found)->object);
    print_json_line(object);
    json_decref(object);
}

static void print_experts(const ModelConfig *config) {
    const Routing *routing = &config->routing;
    if (routing->experts == 0) return;
    print_line("experts     %d of %d per token, width %d; shared width %d", routing->top_k,
               routing->experts, config->expert_width, config->shared_width);
    Text text = {0};
    text_append(&text, routing->score == SCORE_SIGMOID ? "sigmoid" : "softmax");
    if (config->has_router_bias) text_append(&text, " with bias");
    if (routing->groups > 1) {
        text_printf(&text, ", %d of %d groups", routing->top_groups, routing->groups);
    }
    print_line("router      %s%s, scale %g", text.data, routing->normalize ? ", normalised" : "",
               routing->scale);
    text_free(&text);
}

static void print_geometry(const char *path, const ModelConfig *config) {
    print_line("model       %s", path);
    print_line("family      %s, stored as %s", config->family, stored_type(config));
    print_line("layers      %d dense + %d MoE; %s MTP layer",
               config->layers - expert_layers(config), expert_layers(config),
               config->has_mtp ? "the config declares an" : "no");
    print_line("sizes       hidden %d, dense width %d, vocabulary %d", config->hidden,
               config->dense_width, config->vocabulary);
    print_line("context     %d tokens (%s)", config->context, config->context_key);
    json_t *sizes = json_object();
    Text words = {0};
    config->attention->describe(config, sizes, &words);
    print_line("attention   %s", words.data);
    text_free(&words);
    json_decref(sizes);
    print_experts(config);
}

static void print_parameters(const Inspection *found) {
    const Footprint *chosen = chosen_path(found);
    bool large = chosen->parameters.total >= 1000000000;
    double unit = large ? 1e9 : 1e6;
    char letter = large ? 'B' : 'M';
    print_line("parameters  %.2f %c total, %.2f %c active", (double)chosen->parameters.total / unit,
               letter, (double)chosen->parameters.active / unit, letter);
    if (chosen->config.has_mtp) {
        print_line("            %.2f %c more in the MTP layer",
                   (double)chosen->parameters.mtp / unit, letter);
    }
    int ranks = found->settings.loading.tensor_parallel;
    if (ranks > 1) print_line("share       all figures are for one rank of %d", ranks);
    if (chosen->config.layers < chosen->config.full_layers) {
        print_line("share       all figures are for the first %d of %d layers",
                   chosen->config.layers, chosen->config.full_layers);
    }
}

static void print_paths(const Inspection *found) {
    print_line("device      %s, %s free, computing in %s", found->device.name,
               byte_size((double)found->free_bytes).text, computing_type(found));
    Sheet sheet = {0};
    bool latent = found->paths[0].config.attention->has_decode_path;
    if (!latent && found->settings.loading.attention != ATTENTION_ABSORBED) {
        print_message("warning: attention has no effect: it needs an MLA model");
    }
    for (int kind = 0; kind < (latent ? ATTENTION_KINDS : 1); kind++) {
        if (drafter_lacks_path(found, kind)) continue;
        const Footprint *path = &found->paths[kind];
        sheet_add_row(&sheet);
        sheet_put(&sheet, "attention", ALIGN_LEFT, "%s",
                  latent ? attention_name(kind) : "grouped-query");
        sheet_put(&sheet, "weights", ALIGN_RIGHT, "%s", byte_size((double)path->weight_bytes).text);
        sheet_put(&sheet, "cache bytes per token", ALIGN_RIGHT, "%zu", path->cache_bytes_per_token);
        if (found->drafters[kind].object) {
            sheet_put(&sheet, "more for the drafter", ALIGN_RIGHT, "%zu",
                      found->drafters[kind].cache_bytes_per_token);
        } else if (path->config.has_mtp) {
            sheet_put(&sheet, "more for MTP", ALIGN_RIGHT, "%zu", path->mtp_cache_bytes_per_token);
        }
        sheet_put(&sheet, "tokens that fit", ALIGN_RIGHT, "%" PRId64, tokens_that_fit(found, kind));
    }
    Text text = {0};
    text_append(&text, "\n");
    sheet_write(&sheet, FORMAT_TEXT, &text);
    print_text(&text);
    text_free(&text);
    sheet_free(&sheet);
}

static void print_advice(const Inspection *found) {
    const Footprint *chosen = chosen_path(found);
    if (weights_fit(found)) {
        print_line("The weights fit. A run also needs working memory: see specsim run --dry-run.");
        return;
    }
    print_line("The weights do not fit. Leaving aside cache and working memory:");
    if (found->fewest_ranks) {
        print_line("  for latency, tensor_parallel = %d fits", found->fewest_ranks);
    }
    if (found->most_layers) print_line("  for latency, layers = %d fits", found->most_layers);
    print_line("  for acceptance, mode = scan holds one layer at a time, of at most %s",
               byte_size((double)chosen->bytes.largest_layer).text);
}

static void print_draft_folder(const char *path, const DrafterType *type, const ModelConfig *layers,
                               bool json) {
    json_t *object = geometry_json(layers);
    Text lines = {0};
    json_put_text(object, "model", path);
    summarize_draft_folder(type, layers, object, &lines);
    if (json) {
        print_json_line(object);
    } else {
        print_line("folder      %s", path);
        print_text(&lines);
        print_line("It is no target. For its taps and memory: specsim inspect TARGET --set "
                   "draft_model=FOLDER");
    }
    text_free(&lines);
    json_decref(object);
}

static void print_inspection(const Inspection *found) {
    print_geometry(found->settings.model, &chosen_path(found)->config);
    print_parameters(found);
    print_text(&chosen_drafter(found)->lines);
    print_paths(found);
    print_advice(found);
}

static bool inspect_point(json_t *point, const Arguments *arguments, Error *err) {
    Inspection found = {0};
    const Settings *settings = &found.settings;
    settings_fill(&run_settings, point, &found.settings);
    bool json = flag_given(arguments, "json");
    const DrafterType *type;
    ModelConfig layers;
    if (!draft_folder_identify(settings->model, &settings->loading, &type, &layers, err))
        return false;
    if (type) {
        print_draft_folder(settings->model, type, &layers, json);
        return true;
    }
    double memory_gib = 0;
    bool ok = flag_real(arguments, "memory", 0.001, MAX_MEMORY_GIB, &memory_gib, err) &&
              choose_device(&found, point, memory_gib, err) && measure(&found, err);
    if (ok) (json ? print_json : print_inspection)(&found);
    for (int kind = 0; kind < ATTENTION_KINDS; kind++) drafter_summary_free(&found.drafters[kind]);
    return ok;
}

// A folder says which drafter it holds, so the setting can be left out.
static bool name_the_drafter(Sweep *sweep, Error *err) {
    if (!sweep_axis(sweep, "draft_model")->replaced || sweep_axis(sweep, "drafter")->replaced)
        return true;
    json_t *point =
        sweep_put(sweep, "drafter", "draft_model", err) ? sweep_only_point(sweep, err) : NULL;
    if (!point) return false;
    Settings settings;
    settings_fill(&run_settings, point, &settings);
    const DrafterType *type = NULL;
    ModelConfig layers;
    bool ok = !settings.draft_model ||
              draft_folder_identify(settings.draft_model, &settings.loading, &type, &layers, err);
    json_decref(point);
    return ok && (!type || sweep_put(sweep, "drafter", type->name, err));
}

static Status inspect(const Arguments *arguments, Error *err) {
    Sweep sweep = {0};
    json_t *point = NULL;
    bool ok = sweep_from_arguments(&sweep, &run_settings, NULL, arguments, err) &&
              sweep_put(&sweep, "model", arguments->operands.items[0], err) &&
              name_the_drafter(&sweep, err);
    if (ok) point = sweep_only_point(&sweep, err);
    ok = point && inspect_point(point, arguments, err);
    json_decref(point);
    sweep_free(&sweep);
    return status_of(ok, err);
}

const Command inspect_command = {
    .name = "inspect",
    .summary = "show a model's geometry, parameters and memory, and what fits here",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    WITH_FLAGS(flags),
    .details = "MODEL is a folder, a config file or a name in the local Hugging Face cache.\n"
               "Only its config is read. The settings that matter are device, dtype,\n"
               "attention, tensor_parallel and layers. With draft_model, it shows that\n"
               "folder's drafter too, with the taps that it reads.\n",
    .run = inspect};
