// What a block drafter's config says about its taps, its mask, and what each layer sees.
#include "sim/model/attention/attention.h"
#include "sim/spec/conventions.h"
#include "sim/spec/drafters/block.h"

#include <math.h>

ConfigReader block_section(const DraftConfig *config) {
    ConfigReader section = config_section(&config->top, "dflash_config");
    if (config->speculators) section.object = NULL;
    return section;
}

const ConfigReader *block_holder(const DraftConfig *config, const ConfigReader *section,
                                 const char *key) {
    return config_value(&config->top, key) ? &config->top : section;
}

// Options of related drafters that keep DFlash's name. Each is harmless only at its plain value.
static void refuse_other_variants(const DraftConfig *config) {
    static const struct {
        const char *key, *belongs_to;
        double plain;
    } options[] = {{"attention_sink_bias", "attention sinks", 0},
                   {"add_swa_attention_sink_bias", "attention sinks", 0},
                   {"attention_value_scale", "scaled values", 1},
                   {"conv_kernel_size", "DFlash2", 0},
                   {"selector_rank", "DFlash2", 0},
                   {"output_multiplier", "scaled outputs", 1},
                   {"final_logit_softcapping", "capped logits", 0},
                   {"mla_use_nope", "MLA without RoPE", 0},
                   {"mla_use_output_gate", "gated MLA", 0},
                   {"mla_use_qk_norm", "MLA with head norms", 0}};
    ConfigReader section = block_section(config);
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        const char *key = options[i].key;
        const ConfigReader *holder = config_value(&section, key) ? &section : &config->layer;
        const json_t *value = config_value(holder, key);
        bool plain = json_is_number(value) && json_number_value(value) == options[i].plain;
        if (value && !plain && !json_is_false(value))
            config_refuse(holder, key, "is not supported: it asks for %s", options[i].belongs_to);
    }
    config_choice(&section, "attention_mode", (const char *const[]){"gqa", "mha", NULL});
}

bool block_read_layers(DraftConfig *config, const char *family, const ModelOptions *options,
                       ModelConfig *layers, Error *err) {
    refuse_other_variants(config);
    if (!config->speculators && string_equals(family, "deepseek_v3")) {
        return draft_config_read_dense(config, family, "{\"rope_theta\": 50000}", options, layers,
                                       err);
    }
    if (!draft_config_read_dense(config, "qwen3", NULL, options, layers, err)) return false;
    bool half_split = config_bool_or(&config->layer, "rope_is_neox_style", true); // SGLang's key
    layers->rope.interleaved = !config_bool_or(&config->layer, "is_neox_style", half_split);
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

// One tap for each of the drafter's layers, evenly over the target.
static Numbers spread_taps(int count, int target_layers) {
    if (count == 1) return (Numbers){1, {target_layers / 2 + 1}};
    Numbers taps = {.count = min_int(count, MAX_NUMBERS)};
    for (int i = 0; i < taps.count; i++)
        taps.values[i] = (int)rint(1 + (double)i * (target_layers - 4) / (count - 1)) + 1;
    return taps;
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
    const ModelConfig *target = &drafter->setup.target->config;
    Numbers taps = conventions_of(drafter->setup.spec)->spreads_block_taps
                       ? spread_taps(drafter->setup.folder->config.layers, target->full_layers)
                       : draft_config_default_taps(target);
    if (config->speculators) taps.count = 0; // that format has no default
    const char *origin = "the default";
    for (size_t i = config->speculators ? 0 : 1; i < COUNT_OF(lists); i++) {
        if (!draft_config_read_taps(lists[i].reader, lists[i].key, lists[i].offset, &taps))
            continue;
        origin = lists[i].origin;
        break;
    }
    // Kimi's configs count their taps under this key.
    int layers = target->full_layers;
    int trained = config_int_or(top, "num_target_layers", layers, 1, MAX_MODEL_LAYERS);
    if (trained != layers && trained != taps.count && !drafter->setup.spec->taps.count) {
        config_refuse(top, "num_target_layers",
                      "is %d, but the target has %d. Use the model that this drafter was trained "
                      "for, or the setting taps",
                      trained, layers);
    }
    return draft_config_settle_taps(config, drafter, taps, origin, err);
}

bool block_read_options(BlockDrafter *block, const DraftConfig *config, BlockOptions options,
                        Error *err) {
    Drafter *drafter = &block->drafter;
    const ModelConfig *own = &drafter->setup.folder->config;
    ConfigReader section = block_section(config);
    const ConfigReader *holder = block_holder(config, &section, "projector_type");
    config_choice(holder, "projector_type", (const char *const[]){drafter->type->name, NULL});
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
    int lead = drafter->needs.block.lead_rows;
    drafter->needs.trained_length = config_int_or(block_holder(config, &section, "block_size"),
                                                  "block_size", lead, 0, MAX_CONTEXT) -
                                    lead;
    read_sight(block, config, options.causal);
    return settle_taps(drafter, config, err);
}
