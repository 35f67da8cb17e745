// What a block drafter's config says about its taps, its mask, and what each layer sees.
#include "sim/model/attention/attention.h"
#include "sim/spec/conventions.h"
#include "sim/spec/drafters/block.h"

ConfigReader block_section(const DraftConfig *config) {
    ConfigReader section = config_section(&config->top, "dflash_config");
    if (config->speculators) section.object = NULL;
    return section;
}

bool block_read_layers(DraftConfig *config, const char *family, const ModelOptions *options,
                       ModelConfig *layers, Error *err) {
    ConfigReader section = block_section(config);
    const struct {
        const ConfigReader *reader;
        const char *key;
    } variants[] = {{&section, "attention_sink_bias"},
                    {&section, "attention_value_scale"},
                    {&config->layer, "attention_sink_bias"},
                    {&config->layer, "attention_value_scale"},
                    {&config->layer, "add_swa_attention_sink_bias"}};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        const json_t *value = config_value(variants[i].reader, variants[i].key);
        if (value && !json_is_false(value))
            config_refuse(variants[i].reader, variants[i].key, "is not supported");
    }
    bool latent = !config->speculators && string_equals(family, "deepseek_v3");
    const char *defaults = config->speculators ? "{\"rope_theta\": 1000000}" : NULL;
    if (!draft_config_read_dense(config, latent ? family : "qwen3", defaults, options, layers, err))
        return false;
    if (!latent) layers->rope.interleaved = !config_bool_or(&config->layer, "is_neox_style", true);
    return config_file_check(&config->file, err);
}

static bool is_marked_sliding(const DraftConfig *config, const ModelConfig *own, int layer) {
    // Without the list, Qwen3's config class writes one.
    bool listed = config_value(&config->layer, "layer_types");
    return own->slides[layer] && (listed || (!config->speculators && own->window));
}

static int read_window(const DraftConfig *config, const ModelConfig *own, bool obeys_section) {
    ConfigReader section = block_section(config);
    int window = config->speculators
                     ? config_int_or(&config->layer, "sliding_window", 0, 0, MAX_CONTEXT)
                     : own->window;
    if (obeys_section || (!window && config_bool_or(&section, "use_swa", false))) {
        window = config_int_or(&section, "swa_window_size", window, 1, MAX_CONTEXT);
    }
    if (!window) {
        config_refuse(&config->layer, "sliding_window", "is needed for sliding layers%s",
                      config->speculators ? "" : ", with use_sliding_window = true");
    }
    return window;
}

static void read_sight(BlockDrafter *block, const DraftConfig *config, int causal) {
    const ModelConfig *own = &block->drafter.setup.folder->config;
    bool obeys_section = conventions_of(block->drafter.setup.spec)->obeys_dflash_config;
    ConfigReader section = block_section(config);
    if (!obeys_section) causal = CAUSAL_BY_LAYER;
    if (obeys_section && config_value(&section, "causal"))
        causal = config_bool_or(&section, "causal", false);
    if (config_value(&config->layer, "is_causal"))
        causal = config_bool_or(&config->layer, "is_causal", false);
    bool all_slide = obeys_section && config_bool_or(&section, "use_swa", false);
    for (int i = 0; i < own->layers; i++)
        all_slide = all_slide && !is_marked_sliding(config, own, i);
    for (int i = 0; i < own->layers; i++) {
        bool marked = is_marked_sliding(config, own, i);
        block->sight[i].causal = causal == CAUSAL_BY_LAYER ? marked : causal;
        block->sight[i].window = marked || all_slide ? read_window(config, own, obeys_section) : 0;
        block->drafter.needs.length_matters |= !block->sight[i].causal;
    }
    if (all_slide && own->attention->has_decode_path)
        config_refuse(&section, "use_swa", "is not supported with MLA layers");
}

static bool settle_taps(Drafter *drafter, const DraftConfig *config, Error *err) {
    ConfigReader section = block_section(config);
    const ConfigReader *top = &config->top;
    if (!config_bool_or(&section, "use_aux_hidden_state",
                        config_bool_or(top, "use_aux_hidden_state", true))) {
        if (drafter->setup.spec->taps.count)
            config_refuse(top, "use_aux_hidden_state", "is false, so the drafter reads no taps");
        return config_file_check(&config->file, err);
    }
    const struct {
        const ConfigReader *reader;
        const char *key, *origin;
        int offset;
    } lists[] = {{top, "aux_hidden_state_layer_ids", "aux_hidden_state_layer_ids", 0},
                 {top, "eagle_aux_hidden_state_layer_ids", "eagle_aux_hidden_state_layer_ids", 0},
                 {&section, "target_layer_ids", "target_layer_ids, plus 1", 1},
                 {top, "dspark_target_layer_ids", "dspark_target_layer_ids, plus 1", 1},
                 {top, "target_layer_ids", "target_layer_ids, plus 1", 1}};
    Numbers taps = {0};
    size_t list = config->speculators ? 0 : 1;
    while (
        !draft_config_read_taps(lists[list].reader, lists[list].key, lists[list].offset, &taps) &&
        list + 1 < COUNT_OF(lists))
        list++;
    // Kimi's configs count their taps under this key.
    int layers = drafter->setup.target->config.full_layers;
    int trained = config_int_or(top, "num_target_layers", layers, 1, MAX_MODEL_LAYERS);
    if (trained != layers && trained != taps.count && !drafter->setup.spec->taps.count) {
        config_refuse(top, "num_target_layers",
                      "is %d, but the target has %d. Use the model that this drafter was trained "
                      "for, or the setting taps",
                      trained, layers);
    }
    return draft_config_settle_taps(config, drafter, taps, lists[list].origin, err);
}

bool block_read_options(BlockDrafter *block, const DraftConfig *config, BlockOptions options,
                        Error *err) {
    Drafter *drafter = &block->drafter;
    const ModelConfig *own = &drafter->setup.folder->config;
    ConfigReader section = block_section(config);
    block->layers = NEW(LayerWeights, own->layers);
    block->sight = NEW(struct BlockLayer, own->layers);
    block->tables.always_shared = own->attention->has_decode_path; // as engines load Kimi's
    draft_tables_read(&block->tables, config, drafter);
    draft_config_check_target(config, &drafter->setup);
    const ConfigReader *masked = config_value(&section, "mask_token_id") ? &section : &config->top;
    drafter->needs.block =
        (BlockShape){.drafts = true,
                     .lead_rows = !options.from_anchor,
                     .mask_token = config_int(masked, "mask_token_id", 0, own->vocabulary - 1)};
    read_sight(block, config, options.causal);
    return settle_taps(drafter, config, err);
}
