// The checkpoint's multi-token prediction layer, used again for each draft.
#include "sim/spec/drafters/drafter.h"

static void bind(Network *network) {
    const Model *model = network->model;
    const MtpWeights *mtp = &model->mtp;
    network->layers = &mtp->layer;
    network->embedding = mtp->embedding.data ? &mtp->embedding : &model->embedding;
    network->head = mtp->head.data ? &mtp->head : &model->head;
    network->final_gain = mtp->final_gain;
    network->embedding_column = 0;
    network->state_column = model->config.hidden;
}

static void normalize(const Forward *forward, View view, const float *gain, int rows) {
    op_norm(forward->device, &(NormArgs){.input = view,
                                         .output = view,
                                         .gain = gain,
                                         .epsilon = forward->config->norm_epsilon,
                                         .rows = rows,
                                         .width = forward->config->hidden});
}

static void run(const Network *network, Pass *pass, View states) {
    const Forward *forward = &network->forward;
    const MtpWeights *mtp = &network->model->mtp;
    const Rows *rows = &pass->rows;
    View embedding = view_from(forward, network->joined, 0, network->embedding_column);
    View state = view_from(forward, network->joined, 0, network->state_column);
    op_embed(forward->device, &(EmbedArgs){.table = *network->embedding,
                                           .token = rows->token,
                                           .position = rows->position,
                                           .output = embedding,
                                           .rows = rows->count});
    normalize(forward, embedding, mtp->embedding_gain, rows->count);
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = states,
                                                  .output = state,
                                                  .from = rows->source,
                                                  .rows = rows->count,
                                                  .width = forward->config->hidden});
    normalize(forward, state, mtp->state_gain, rows->count);
    op_matmul(forward->device, &(MatmulArgs){.label = "eh_proj",
                                             .input = network->joined,
                                             .output = forward->residual,
                                             .weight = mtp->eh_proj,
                                             .rows = rows->count});
    pass->cache = cache_layer(&network->cache, 0);
    layer_forward(forward, &mtp->layer, pass);
}

const Drafter mtp_drafter = {
    .name = "mtp", .place = DRAFTS_IN_MTP_LAYER, .bind = bind, .forward = run};
