#include "sim/spec/drafters/folder.h"

#include "sim/spec/drafters/draft_config.h"

#include <string.h>

// By a part of their speculators_model_type or architecture. The first that matches names it.
static const struct {
    const char *mark, *name;
} other_variants[] = {{"dflash2", "DFlash2"},
                      {"peagle", "P-EAGLE"},
                      {"dspine", "DSpine"},
                      {"domino", "Domino"},
                      {"dflash", "a variant of DFlash"},
                      {"dspark", "a variant of DSpark"},
                      {"eagle3", "a variant of EAGLE-3"},
                      {"eagle", "EAGLE-1 or EAGLE-2"},
                      {"medusa", "Medusa"},
                      {"mlpspeculator", "an MLP speculator"}};

static const DrafterType *type_at(DrafterKind kind) {
    return drafter_type(&(SpecOptions){.draft_length = 1, .drafter = kind});
}

static const DraftArchitecture *architecture_of(const DrafterType *type, const char *name,
                                                const char *model_type) {
    for (const DraftArchitecture *known = type->architectures; known && known->name; known++) {
        if (known->only_family && !string_equals(model_type, known->family)) continue;
        if (string_ends_with(name, known->name)) return known;
    }
    return NULL;
}

// Leaves `*type` NULL where no drafter claims the folder. `*family` stays NULL for its model_type.
static void identify(const DraftConfig *config, const DrafterType **type, const char **family) {
    const ConfigReader *top = &config->top;
    const char *key = config->speculators ? "speculators_model_type" : "architectures";
    const json_t *value = config_value(top, key);
    const char *name = json_string_value(config->speculators ? value : json_array_get(value, 0));
    if (!name) name = "";
    const char *model_type = json_text_or(top->object, "model_type", "");
    for (DrafterKind kind = 0; kind < DRAFTER_KINDS && !*type; kind++) {
        const DrafterType *candidate = type_at(kind);
        const DraftArchitecture *known =
            config->speculators ? NULL : architecture_of(candidate, name, model_type);
        if (known) *family = known->family;
        if (known || (config->speculators && candidate->architectures &&
                      string_equals(name, candidate->name)))
            *type = candidate;
    }
    for (size_t i = 0; !*type && i < COUNT_OF(other_variants); i++) {
        if (!strcasestr(name, other_variants[i].mark)) continue;
        config_refuse(top, key, "\"%.60s\" is %s, which is not supported", name,
                      other_variants[i].name);
    }
    if (!*type && config->speculators) config_refuse(top, key, "\"%.60s\" is not supported", name);
    if (!*type && config_value(top, "dflash_config"))
        config_refuse(top, key, "\"%.60s\" is a variant of DFlash, which is not supported", name);
    for (DrafterKind kind = 0; kind < DRAFTER_KINDS && !*type; kind++) {
        const char *telltale = type_at(kind)->telltale_key;
        if (telltale && config_value(top, telltale)) *type = type_at(kind);
    }
}

// With `assumed`, an ordinary model is read as that drafter.
static bool read_folder(const char *path, const ModelOptions *options, const DrafterType *assumed,
                        const DrafterType **type, ModelConfig *layers, Error *err) {
    *type = NULL;
    const char *family = NULL;
    DraftConfig config;
    bool ok = draft_config_open(&config, path, err);
    if (ok) identify(&config, type, &family);
    ok = ok && config_file_check(&config.file, err);
    if (!*type) *type = assumed;
    if (ok && *type) {
        ModelOptions own = *options;
        own.layers = 0; // `layers` counts the target's
        if (!family) family = config_text_or(&config.layer, "model_type", "llama");
        ok = (*type)->read_layers(&config, family, &own, layers, err);
    }
    draft_config_close(&config);
    return ok;
}

bool draft_folder_identify(const char *path, const ModelOptions *options, const DrafterType **type,
                           ModelConfig *layers, Error *err) {
    return read_folder(path, options, NULL, type, layers, err);
}

bool draft_folder_open(Model *folder, const char *path, const SpecOptions *spec,
                       const Model *target, Error *err) {
    const DrafterType *wanted = drafter_type(spec), *found;
    ModelConfig layers;
    if (!read_folder(path, &target->options, wanted->reads_models ? wanted : NULL, &found, &layers,
                     err))
        return false;
    if (found && found != wanted) {
        return error_input(err, "%s: this folder is for drafter = %s, not %s", path, found->name,
                           wanted->name);
    }
    if (found) {
        layers.context = target->config.context; // engines draft past a drafter's own limit
        return model_open_bare(folder, target->device, path, &layers, err);
    }
    if (wanted->read_layers) {
        return error_input(
            err,
            "%s: this folder holds an ordinary model, which is for drafter = draft_model, not %s",
            path, wanted->name);
    }
    ModelOptions options = target->options;
    options.layers = 0;
    return model_open(folder, target->device, path, &options, err);
}
