// DSpark: DFlash's block, a Markov head that lets each draft follow the one before, and a head
// that estimates the chance of acceptance.
#include "sim/spec/drafters/block.h"
#include "sim/spec/tasks/queue.h"

typedef struct {
    BlockDrafter block;
    int top_k;                  // 0 keeps every token
    int rank, confidence_width; // 0: there is no such head
    Weight markov_in, markov_out, confidence;
    const float *confidence_bias;
    View joined;       // a row's state, then the Markov embedding of the draft before it
    Sampling *keep;    // by row: the top k alone
    float *candidates; // not 0 for those
} DSpark;

static const DraftArchitecture architectures[] = {
    {.name = "Qwen3DSparkModel", .family = "qwen3"},
    {.name = "LingDSparkModel", .family = "qwen3"},
    {.name = "DSparkDraftModel", .family = "qwen3", .only_family = true}, // or DeepSeek-V4's own
    {.name = "K3DSparkModel", .family = "deepseek_v3"},
    {0}};

static bool read_options(DSpark *dspark, const DraftConfig *config, Error *err) {
    const ConfigReader *top = &config->top;
    const ModelConfig *own = &dspark->block.drafter.setup.folder->config;
    ConfigReader section = block_section(config);
    const ConfigReader *heads = block_holder(config, &section, "markov_rank");
    config_choice(heads, "markov_head_type", (const char *const[]){"vanilla", NULL});
    dspark->rank = config_int(heads, "markov_rank", 0, MAX_WIDTH);
    dspark->top_k = config_int_or(&config->layer, "dspark_draft_topk", 0, 1, MAX_MODEL_VOCABULARY);
    bool trained = config_real_or(&section, "confidence_head_alpha", 0, 0, 1e6) > 0;
    if (config_bool_or(heads, "enable_confidence_head", trained)) {
        bool with_markov = config_bool_or(heads, "confidence_head_with_markov", false);
        dspark->confidence_width = own->hidden + (with_markov ? dspark->rank : 0);
    }
    BlockOptions options = {config_bool_or(top, "sample_from_anchor", !config->speculators),
                            CAUSAL_BY_LAYER};
    return block_read_options(&dspark->block, config, options, err);
}

static bool open_dspark(Drafter *drafter, Error *err) {
    DraftConfig config;
    bool ok = draft_config_open(&config, drafter->setup.folder->path, err) &&
              read_options((DSpark *)drafter, &config, err);
    draft_config_close(&config);
    return ok;
}

static Weight place_plain(Loader *loader, const char *name, int rows, int kept_rows, int columns) {
    Matrix matrix = linear_matrix("", name, rows, columns);
    matrix.parts[0].kept_rows = kept_rows;
    matrix.role = ROLE_PLAIN;
    return loader_place(loader, &matrix);
}

static void place(Drafter *drafter, Loader *loader) {
    DSpark *dspark = (DSpark *)drafter;
    const ModelConfig *config = loader->config;
    block_place(drafter, loader);
    if (dspark->rank) {
        dspark->markov_in = place_plain(loader, "markov_head.markov_w1.weight", config->vocabulary,
                                        0, dspark->rank);
        dspark->markov_out =
            place_plain(loader, "markov_head.markov_w2.weight", dspark->block.tables.vocabulary,
                        config->head_rows, dspark->rank);
    }
    if (!dspark->confidence_width) return;
    dspark->confidence =
        place_plain(loader, "confidence_head.proj.weight", 1, 0, dspark->confidence_width);
    dspark->confidence_bias = place_vector(loader, "", "confidence_head.proj.bias", 1, 0);
}

static void allocate_dspark(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    DSpark *dspark = (DSpark *)drafter;
    const ModelConfig *config = &drafter->setup.folder->config;
    size_t rows = room->shape.spans, filtered = dspark->top_k ? rows : 0;
    block_allocate(drafter, pool, room);
    dspark->joined =
        forward_new_view(&drafter->network.forward, pool, (int)rows, config->hidden + dspark->rank);
    dspark->keep = POOL_NEW(pool, Sampling, filtered);
    dspark->candidates = POOL_NEW(pool, float, filtered * config->head_rows);
}

static void queue_confidence(const DSpark *dspark, View states, int rows, float *confidence) {
    const Forward *forward = &dspark->block.drafter.network.forward;
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = states,
                                                  .output = dspark->joined,
                                                  .rows = rows,
                                                  .width = forward->config->hidden});
    op_matmul(forward->device, &(MatmulArgs){.label = "confidence_head",
                                             .input = dspark->joined,
                                             .output = {confidence, 1},
                                             .weight = dspark->confidence,
                                             .rows = rows,
                                             .fp32_output = true});
    queue_drafter_task(forward->device, &(DrafterTaskArgs){.task = DRAFTER_TASK_SIGMOID,
                                                           .count = rows,
                                                           .input = confidence,
                                                           .bias = dspark->confidence_bias,
                                                           .output = confidence});
}

static void add_markov_bias(const DSpark *dspark, const int32_t *before,
                            const DraftLogits *logits) {
    const Forward *forward = &dspark->block.drafter.network.forward;
    View previous = view_from(forward, dspark->joined, 0, forward->config->hidden);
    op_embed(forward->device, &(EmbedArgs){.table = dspark->markov_in,
                                           .token = before,
                                           .output = previous,
                                           .rows = logits->rows});
    op_matmul(forward->device, &(MatmulArgs){.label = "markov_head",
                                             .input = previous,
                                             .output = {logits->values, logits->vocabulary},
                                             .weight = dspark->markov_out,
                                             .rows = logits->rows,
                                             .fp32_output = true,
                                             .accumulate = true});
}

static void refine(const BlockDrafter *block, const Drafting *drafting, View states,
                   DraftLogits *logits) {
    const DSpark *dspark = (const DSpark *)block;
    Device *device = block->drafter.network.forward.device;
    if (dspark->top_k) {
        op_distribution(device, &(DistributionArgs){.logits = logits->values,
                                                    .sampling = dspark->keep,
                                                    .probabilities = dspark->candidates,
                                                    .rows = logits->rows,
                                                    .vocabulary = logits->vocabulary});
    }
    if (dspark->rank) add_markov_bias(dspark, drafting->previous, logits);
    if (dspark->top_k) {
        queue_drafter_task(device, &(DrafterTaskArgs){.task = DRAFTER_TASK_MASK,
                                                      .count = logits->rows * logits->vocabulary,
                                                      .input = dspark->candidates,
                                                      .output = logits->values});
    }
    logits->own_confidence = dspark->confidence_width && drafting->confidence;
    if (logits->own_confidence)
        queue_confidence(dspark, states, logits->rows, drafting->confidence);
}

static void prepare_dspark(Drafter *drafter) {
    DSpark *dspark = (DSpark *)drafter;
    const Forward *forward = &drafter->network.forward;
    block_prepare(drafter);
    dspark->block.refine = refine;
    drafter->network.head_bytes = weight_bytes(&dspark->markov_out);
    // So hot that no kept token's probability rounds to 0.
    Sampling keep = {.temperature = 1e3f, .top_p = 1, .top_k = dspark->top_k};
    for (int row = 0; dspark->top_k && row < forward->setup.spans; row++) {
        device_upload(forward->device, dspark->keep + row, &keep, sizeof keep);
    }
}

const DrafterType dspark_drafter = {.name = "dspark",
                                    .traits = TRAIT_NETWORK | TRAIT_FOLDER | TRAIT_TARGET_STATES |
                                              TRAIT_TAPS,
                                    .size = sizeof(DSpark),
                                    .architectures = architectures,
                                    .read_layers = block_read_layers,
                                    .open = open_dspark,
                                    .close = block_close,
                                    .place = place,
                                    .allocate = allocate_dspark,
                                    .prepare = prepare_dspark,
                                    .observe = block_observe,
                                    .propose = block_propose};
