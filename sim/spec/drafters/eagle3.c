// EAGLE-3: a few dense layers on the target's taps, used again for each draft.
#include "sim/model/attention/attention.h"
#include "sim/spec/conventions.h"
#include "sim/spec/drafters/parts.h"
#include "sim/spec/faults.h"

typedef struct {
    Stepwise stepwise;
    TapReader reader;
    DraftTables tables;
    bool norm_before_residual;
    LayerWeights *layers;
    const float *state_gain; // hidden_norm
    View joined;             // the first layer's input
} Eagle3;

static const DraftArchitecture architectures[] = {
    {.name = "LlamaForCausalLMEagle3", .family = "llama"},
    {.name = "Eagle3LlamaForCausalLM", .family = "llama"},
    {.name = "Eagle3Qwen3ForCausalLM", .family = "qwen3"},
    {.name = "Eagle3DeepseekV2ForCausalLM", .family = "deepseek_v3"},
    {.name = "Eagle3DeepseekV3ForCausalLM", .family = "deepseek_v3"},
    {0}};

static bool read_layers(DraftConfig *config, const char *family, const ModelOptions *options,
                        ModelConfig *layers, Error *err) {
    if (config->speculators)
        config_choice(&config->layer, "model_type", (const char *const[]){"llama", "qwen3", NULL});
    return draft_config_read_dense(config, family, "{\"q_lora_rank\": null}", options, layers, err);
}

static bool settle_taps(const DraftConfig *config, const ConfigReader *nested, Drafter *drafter,
                        Error *err) {
    static const char key[] = "eagle_aux_hidden_state_layer_ids";
    const ModelConfig *target = &drafter->setup.target->config;
    NestedTaps reading = conventions_of(drafter->setup.spec)->nested_taps;
    Numbers taps = draft_config_default_taps(target);
    const char *origin = "the default";
    if (draft_config_read_taps(&config->top, key, 0, &taps) ||
        draft_config_read_taps(&config->layer, key, 0, &taps)) {
        origin = key;
    } else if (reading == NESTED_IGNORED) {
        if (config_value(nested, key))
            origin = "the default, as this engine ignores eagle_config's list";
        if (draft_config_read_taps(nested, "layer_ids", 0, &taps))
            origin = "eagle_config's layer_ids";
    } else if (draft_config_read_taps(nested, key, 0, &taps)) {
        bool outputs =
            reading == NESTED_OUTPUTS || !target->attention->has_decode_path || taps.values[0] == 1;
        draft_config_read_taps(nested, key, outputs, &taps);
        origin = outputs ? "eagle_config's list, plus 1" : "eagle_config's list";
    }
    return draft_config_settle_taps(config, drafter, taps, origin, err);
}

static bool read_options(Drafter *drafter, const DraftConfig *config, Error *err) {
    Eagle3 *eagle = (Eagle3 *)drafter;
    const ModelConfig *own = &drafter->setup.folder->config;
    const ConfigReader *top = &config->top;
    ConfigReader nested = config_section(&config->layer, "eagle_config");
    eagle->layers = NEW(LayerWeights, own->layers);
    eagle->norm_before_residual = config_bool_or(top, "norm_before_residual", config->speculators);
    eagle->stepwise.feeds_normed = config_bool_or(top, "norm_output", false);
    eagle->reader.norms_each =
        config_bool_or(top, "fc_norm", false) || config_bool_or(top, "use_aux_norm", false);
    eagle->reader.norms_whole =
        !own->attention->has_decode_path &&
        config_bool_or(&nested, "norm_before_fc", config_bool_or(top, "norm_before_fc", false));
    draft_tables_read(&eagle->tables, config, drafter);
    draft_config_check_target(config, &drafter->setup);
    if (config_bool_or(&nested, "use_aux_hidden_state", true))
        return settle_taps(config, &nested, drafter, err);
    if (drafter->setup.spec->taps.count)
        config_refuse(&nested, "use_aux_hidden_state", "is false, so the drafter reads no taps");
    return config_file_check(&config->file, err);
}

static bool open_eagle(Drafter *drafter, Error *err) {
    DraftConfig config;
    bool ok = draft_config_open(&config, drafter->setup.folder->path, err) &&
              read_options(drafter, &config, err);
    draft_config_close(&config);
    return ok;
}

static void close_eagle(Drafter *drafter) {
    free(((Eagle3 *)drafter)->layers);
}

static void place(Drafter *drafter, Loader *loader) {
    Eagle3 *eagle = (Eagle3 *)drafter;
    int hidden = loader->config->hidden;
    draft_refuse_other_tensors(drafter, loader, &eagle->reader);
    tap_reader_place(&eagle->reader, drafter, loader, "fc.weight");
    for (int i = 0; i < loader->config->layers; i++) {
        eagle->layers[i] =
            place_layer_at(loader, draft_layer_scope(loader, i).text, i, i ? hidden : 2 * hidden);
    }
    eagle->state_gain =
        place_gain(loader, draft_layer_scope(loader, 0).text, "hidden_norm.weight", hidden);
    eagle->stepwise.final_gain = place_gain(loader, "", "norm.weight", hidden);
    draft_tables_place(&eagle->tables, drafter, loader);
}

static void allocate_eagle(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    Eagle3 *eagle = (Eagle3 *)drafter;
    const Model *model = drafter->setup.folder;
    const Forward *forward = &drafter->network.forward;
    stepwise_allocate(drafter, pool, room, model, 0, model->config.layers);
    tap_reader_allocate(&eagle->reader, drafter, pool);
    eagle->joined = forward_new_view(forward, pool, forward->setup.rows, 2 * model->config.hidden);
}

static void run(const Stepwise *stepwise, Pass *pass, View states) {
    const Eagle3 *eagle = (const Eagle3 *)stepwise;
    const Network *network = &stepwise->drafter.network;
    const Forward *forward = &network->forward;
    int rows = pass->rows.count, hidden = forward->config->hidden;
    JoinedInput input = network_join(&stepwise->drafter, eagle->joined);
    op_embed(forward->device, &(EmbedArgs){.table = eagle->tables.embedding,
                                           .token = pass->rows.token,
                                           .output = input.embedding,
                                           .rows = rows});
    network_normalize(forward, input.embedding, input.embedding, eagle->layers[0].input_gain, rows,
                      hidden);
    states = network_gather(forward, states, &pass->rows, forward->update);
    network_normalize(forward, states, input.state, eagle->state_gain, rows, hidden);
    View residual = eagle->norm_before_residual ? input.state : states;
    if (residual.data != forward->residual.data) {
        op_copy_rows(forward->device, &(CopyRowsArgs){.input = residual,
                                                      .output = forward->residual,
                                                      .rows = rows,
                                                      .width = hidden});
    }
    pass->cache = cache_layer(&network->cache, 0);
    layer_attention(forward, &eagle->layers[0], pass, eagle->joined);
    layer_mlp(forward, &eagle->layers[0], pass);
    for (int i = 1; i < forward->config->layers; i++) {
        pass->cache = cache_layer(&network->cache, i);
        layer_forward(forward, &eagle->layers[i], pass);
    }
}

static void prepare_eagle(Drafter *drafter) {
    Eagle3 *eagle = (Eagle3 *)drafter;
    eagle->stepwise.forward = run;
    eagle->stepwise.head = eagle->tables.head;
    stepwise_prepare(&eagle->stepwise, drafter->setup.folder, eagle->layers);
    traffic_add_product(&drafter->network.observing, &eagle->reader.projection);
}

static void observe(const Drafter *drafter, Pass *pass, const TargetStates *target) {
    const Eagle3 *eagle = (const Eagle3 *)drafter;
    tap_reader_run(&eagle->reader, drafter, &pass->rows, target);
    pass->rows.source = NULL;
    stepwise_observe(&eagle->stepwise, pass, drafter->network.forward.update);
}

const DrafterType eagle3_drafter = {
    .name = "eagle3",
    .traits = TRAIT_NETWORK | TRAIT_FOLDER | TRAIT_STEPWISE | TRAIT_TARGET_STATES | TRAIT_FEEDBACK |
              TRAIT_TAPS,
    .size = sizeof(Eagle3),
    .architectures = architectures,
    .telltale_key = "draft_vocab_size", // the authors' own checkpoints call themselves Llamas
    .read_layers = read_layers,
    .open = open_eagle,
    .close = close_eagle,
    .place = place,
    .allocate = allocate_eagle,
    .prepare = prepare_eagle,
    .observe = observe,
    .propose = stepwise_propose};
