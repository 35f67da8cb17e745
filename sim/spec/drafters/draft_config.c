#include "sim/spec/drafters/draft_config.h"

#include "sim/spec/faults.h"

bool draft_config_open(DraftConfig *config, const char *path, Error *err) {
    *config = (DraftConfig){0};
    if (!config_file_open(&config->file, path, err)) return false;
    config->top = config->layer = config->file.reader;
    config->speculators = config_value(&config->top, "speculators_model_type");
    if (!config->speculators) return true;
    config->layer = config_section(&config->top, "transformer_layer_config");
    if (!config->layer.object)
        config_refuse(&config->top, "transformer_layer_config", "is missing");
    return config_file_check(&config->file, err);
}

void draft_config_close(DraftConfig *config) {
    config_file_close(&config->file);
}

bool draft_config_read_dense(DraftConfig *config, const char *family, const char *defaults,
                             const ModelOptions *options, ModelConfig *layers, Error *err) {
    // Such configs are often a copy of the target's, with keys that engines then ignore.
    static const char *const unused[] = {
        "n_routed_experts", "n_shared_experts",   "num_experts_per_tok",   "n_group",
        "topk_group",       "mlp_layer_types",    "moe_intermediate_size", "index_topk",
        "rope_interleave",  "tie_word_embeddings"};
    json_t *object = (json_t *)config->layer.object;
    for (size_t i = 0; i < COUNT_OF(unused); i++) json_object_del(object, unused[i]);
    json_put_int(object, "first_k_dense_replace", MAX_MODEL_LAYERS);
    json_put_int(object, "num_nextn_predict_layers", 0);
    // Only Qwen3's own config class has a head size that does not follow from the width.
    if (config->speculators || !string_equals(json_text_or(object, "model_type", ""), "qwen3")) {
        if (!json_object_get(object, "head_dim"))
            json_object_set_new(object, "head_dim", json_null());
    }
    // No config class stands between this format and the layers, so their own defaults hold.
    if (config->speculators) {
        json_put_bool(object, "use_sliding_window", config_value(&config->layer, "layer_types"));
        if (string_equals(family, "qwen3") && !config_value(&config->layer, "rope_theta"))
            json_put_int(object, "rope_theta", 1000000);
    }
    ModelOptions own = *options;
    if (own.cache_dtype == CACHE_DTYPE_FP8_DS_MLA &&
        !config_value(&config->layer, "kv_lora_rank")) {
        own.cache_dtype = CACHE_DTYPE_FP8; // it has no latents to tile
    }
    if (!config_read_as(layers, &config->file, &config->layer, family, defaults, &own, err))
        return false;
    int vocabulary =
        config_int_or(&config->top, "draft_vocab_size", layers->vocabulary, 1, layers->vocabulary);
    layers->head_rows = divide_up(vocabulary, max_int(options->tensor_parallel, 1));
    layers->has_mtp = false;
    return config_file_check(&config->file, err);
}

bool draft_config_read_taps(const ConfigReader *reader, const char *key, int offset,
                            Numbers *taps) {
    const json_t *list = config_value(reader, key);
    size_t count = json_array_size(list);
    if (!list || (json_is_array(list) && count == 0)) return false;
    *taps = (Numbers){0};
    for (size_t i = 0; i < count && i < MAX_NUMBERS; i++) {
        const json_t *id = json_array_get(list, i);
        if (!json_is_integer(id) || llabs(json_integer_value(id)) > MAX_MODEL_LAYERS) break;
        taps->values[taps->count++] = (int)json_integer_value(id) + offset;
    }
    if (count == 0 || (size_t)taps->count < count) {
        config_refuse(reader, key, "must be a list of at most %d layer numbers", MAX_NUMBERS);
    }
    return true;
}

Numbers draft_config_default_taps(const ModelConfig *target) {
    return (Numbers){3, {2, target->full_layers / 2, target->full_layers - 3}};
}

void draft_config_check_target(const DraftConfig *config, const DrafterSetup *setup) {
    static const char advice[] = "Use the model that this drafter was trained for";
    const ModelConfig *own = &setup->folder->config, *target = &setup->target->config;
    int width = config_int_or(&config->top, "target_hidden_size", own->hidden, 1, MAX_WIDTH);
    if (own->vocabulary != target->vocabulary) {
        config_refuse(&config->layer, "vocab_size", "is %d, but the target's is %d. %s",
                      own->vocabulary, target->vocabulary, advice);
    } else if (width != target->hidden) {
        bool stated = config_value(&config->top, "target_hidden_size");
        config_refuse(
            stated ? &config->top : &config->layer, stated ? "target_hidden_size" : "hidden_size",
            "is %d, but the target's hidden_size is %d. %s", width, target->hidden, advice);
    }
}

static int ascending(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

bool draft_config_settle_taps(const DraftConfig *config, Drafter *drafter, Numbers taps,
                              const char *origin, Error *err) {
    if (!config_file_check(&config->file, err)) return false;
    const SpecOptions *spec = drafter->setup.spec;
    const ModelConfig *target = &drafter->setup.target->config;
    if (spec->taps.count) taps = spec->taps, origin = "the setting taps";
    if (taps.count == 0) {
        return error_input(err,
                           "%s: it does not say which of the target's layers the drafter reads: "
                           "give the setting taps",
                           config->file.path);
    }
    qsort(taps.values, taps.count, sizeof *taps.values, ascending);
    for (int i = 0; i < taps.count; i++) {
        int tap = taps.values[i];
        if (tap >= 0 && tap <= target->full_layers && (i == 0 || tap > taps.values[i - 1]))
            continue;
        return error_input(
            err,
            "%s: the taps are %s (from %s), but a target of %d layers has one each "
            "of 0 to %d. Use the model that this drafter was trained for, or the setting taps",
            config->file.path, numbers_text(&taps).text, origin, target->full_layers,
            target->full_layers);
    }
    if (taps.values[taps.count - 1] > target->layers) origin = "the layers that this timing runs";
    for (int i = 0; i < taps.count; i++) {
        int tap = taps.values[i] + has_fault(spec->faults, FAULT_TAPS_OFF_BY_ONE);
        taps.values[i] = min_int(tap, target->layers);
    }
    drafter->needs.taps = taps;
    drafter->needs.taps_origin = origin;
    return true;
}
