// The checkpoint's multi-token prediction layer, used again for each draft.
#include "sim/spec/drafters/mtp.h"

#include "sim/spec/conventions.h"
#include "sim/spec/faults.h"

bool mtp_open(Mtp *mtp, const Model *model, const MtpWeights *weights, Error *err) {
    mtp->model = model;
    mtp->weights = weights;
    if (model->config.mla.mtp_reuses_list && !model->config.mla.indexer.top_k) {
        return error_input(
            err,
            "%s: its draft steps reuse a list of sparse attention, which attention = mha lacks",
            model->path);
    }
    return true;
}

static bool open_mtp(Drafter *drafter, Error *err) {
    const Model *target = drafter->setup.target;
    if (!mtp_open((Mtp *)drafter, target, &target->mtp, err)) return false;
    return target->config.has_mtp ||
           error_input(err,
                       "%s: the model has no MTP layer. Use another drafter, such as ngram, or "
                       "weights = synthetic to time a made-up one",
                       target->path);
}

void mtp_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room) {
    const Model *model = ((Mtp *)drafter)->model;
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
    bool zeroed = conventions_of(drafter->setup.spec)->zeroes_first_embedding;
    JoinedInput input = network_join(drafter, mtp->joined);
    op_embed(forward->device, &(EmbedArgs){.table = mtp->embedding,
                                           .token = rows->token,
                                           .position = zeroed ? rows->position : NULL,
                                           .output = input.embedding,
                                           .rows = rows->count});
    network_normalize(forward, input.embedding, input.embedding, mtp->weights->embedding_gain,
                      rows->count, hidden);
    network_normalize(forward, network_gather(forward, states, rows, input.state), input.state,
                      mtp->weights->state_gain, rows->count, hidden);
    op_matmul(forward->device, &(MatmulArgs){.label = "eh_proj",
                                             .input = mtp->joined,
                                             .output = forward->residual,
                                             .weight = mtp->weights->eh_proj,
                                             .rows = rows->count});
    pass->cache = cache_layer(&drafter->network.cache, 0);
    layer_forward(forward, &mtp->weights->layer, pass);
}

void mtp_prepare(Drafter *drafter) {
    Mtp *mtp = (Mtp *)drafter;
    const Model *target = drafter->setup.target;
    const MtpWeights *weights = mtp->weights;
    bool own = conventions_of(drafter->setup.spec)->uses_mtp_tables;
    mtp->embedding = own && weights->embedding.data ? weights->embedding : target->embedding;
    mtp->stepwise.head.weight = own && weights->head.data ? weights->head : target->head;
    mtp->stepwise.forward = run;
    mtp->stepwise.final_gain = weights->final_gain;
    mtp->stepwise.feeds_normed = true;
    stepwise_prepare(&mtp->stepwise, mtp->model, &weights->layer);
    Network *network = &drafter->network;
    traffic_add_product(&network->drafting, &weights->eh_proj);
    network->observing = network->drafting;
    if (mtp->model->config.mla.mtp_reuses_list) network->drafting.indexer = (IndexerTraffic){0};
}

void mtp_observe(const Drafter *drafter, Pass *pass, const TargetStates *target) {
    bool before_norm = has_fault(drafter->setup.spec->faults, FAULT_TARGET_STATE_BEFORE_NORM);
    stepwise_observe((const Stepwise *)drafter, pass,
                     before_norm ? target->residual : target->normed);
}

const DrafterType mtp_drafter = {.name = "mtp",
                                 .traits = MTP_TRAITS,
                                 .target_parts = MODEL_MTP,
                                 .size = sizeof(Mtp),
                                 .open = open_mtp,
                                 .allocate = mtp_allocate,
                                 .prepare = mtp_prepare,
                                 .observe = mtp_observe,
                                 .propose = stepwise_propose};
