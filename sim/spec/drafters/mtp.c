// The checkpoint's multi-token prediction layer, used again for each draft.
#include "sim/spec/drafters/network.h"
#include "sim/spec/faults.h"

typedef struct {
    Stepwise stepwise;
    const MtpWeights *weights;
    Weight embedding;
    View joined; // the input of eh_proj
} Mtp;

static bool open_mtp(Drafter *drafter, Error *err) {
    const Model *target = drafter->setup.target;
    if (target->config.mla.mtp_reuses_list && !target->config.mla.indexer.top_k) {
        return error_input(
            err,
            "%s: its draft steps reuse a list of sparse attention, which attention = mha lacks",
            target->path);
    }
    return target->config.has_mtp ||
           error_input(err,
                       "%s: the model has no MTP layer. Use drafter = ngram, draft_model or "
                       "recorded, or weights = synthetic to time a made-up one",
                       target->path);
}

static void allocate_mtp(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    const Model *model = drafter->setup.target;
    const Forward *forward = &drafter->network.forward;
    stepwise_allocate(drafter, pool, room, model, model->config.full_layers, 1);
    ((Mtp *)drafter)->joined =
        forward_new_view(forward, pool, forward->setup.rows, 2 * model->config.hidden);
}

static void run(const Stepwise *stepwise, Pass *pass, View states) {
    const Mtp *mtp = (const Mtp *)stepwise;
    const Drafter *drafter = &stepwise->drafter;
    const Forward *forward = &drafter->network.forward;
    const Rows *rows = &pass->rows;
    int hidden = forward->config->hidden;
    bool swapped = has_fault(drafter->setup.spec->faults, FAULT_SWAPPED_EH_PROJ);
    View embedding = view_from(forward, mtp->joined, 0, swapped ? hidden : 0);
    View state = view_from(forward, mtp->joined, 0, swapped ? 0 : hidden);
    op_embed(forward->device, &(EmbedArgs){.table = mtp->embedding,
                                           .token = rows->token,
                                           .position = rows->position,
                                           .output = embedding,
                                           .rows = rows->count});
    network_normalize(forward, embedding, mtp->weights->embedding_gain, rows->count, hidden);
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = states,
                                                  .output = state,
                                                  .from = rows->source,
                                                  .rows = rows->count,
                                                  .width = hidden});
    network_normalize(forward, state, mtp->weights->state_gain, rows->count, hidden);
    op_matmul(forward->device, &(MatmulArgs){.label = "eh_proj",
                                             .input = mtp->joined,
                                             .output = forward->residual,
                                             .weight = mtp->weights->eh_proj,
                                             .rows = rows->count});
    pass->cache = cache_layer(&drafter->network.cache, 0);
    layer_forward(forward, &mtp->weights->layer, pass);
}

static bool prepare_mtp(Drafter *drafter, Pool *pool, Error *err) {
    (void)pool, (void)err;
    Mtp *mtp = (Mtp *)drafter;
    const Model *target = drafter->setup.target;
    const MtpWeights *weights = mtp->weights = &target->mtp;
    mtp->embedding = weights->embedding.data ? weights->embedding : target->embedding;
    mtp->stepwise.head = weights->head.data ? weights->head : target->head;
    mtp->stepwise.forward = run;
    mtp->stepwise.final_gain = weights->final_gain;
    mtp->stepwise.feeds_normed = true;
    stepwise_prepare(&mtp->stepwise, target, &weights->layer);
    Network *network = &drafter->network;
    network->drafting.fixed += weight_bytes(&weights->eh_proj);
    network->drafting.flops_per_row += weight_flops(&weights->eh_proj);
    network->observing = network->drafting;
    if (target->config.mla.mtp_reuses_list) network->drafting.indexer = (IndexerTraffic){0};
    return true;
}

static void observe(const Drafter *drafter, Pass *pass, const TargetStates *target) {
    bool before_norm = has_fault(drafter->setup.spec->faults, FAULT_TARGET_STATE_BEFORE_NORM);
    stepwise_observe((const Stepwise *)drafter, pass,
                     before_norm ? target->residual : target->normed);
}

const DrafterType mtp_drafter = {.name = "mtp",
                                 .traits = TRAIT_NETWORK | TRAIT_STEPWISE | TRAIT_TARGET_STATES |
                                           TRAIT_FINAL_STATE | TRAIT_FEEDBACK,
                                 .target_parts = MODEL_MTP,
                                 .size = sizeof(Mtp),
                                 .open = open_mtp,
                                 .allocate = allocate_mtp,
                                 .prepare = prepare_mtp,
                                 .observe = observe,
                                 .propose = stepwise_propose};
