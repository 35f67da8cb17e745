#include "sim/spec/drafters/network.h"

#include "sim/spec/faults.h"
#include "sim/spec/tasks/queue.h"

void network_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room, const Model *model,
                      int first_layer, int layers) {
    Network *network = &drafter->network;
    Forward *forward = &network->forward;
    ForwardSetup shape = room->shape;
    shape.rows += drafter->needs.shift * room->table->geometry.request_slots;
    *network = (Network){.proposals = room->proposals};
    forward_allocate(forward, pool, model, shape);
    forward_allocate_cache(forward, &network->cache, pool, room->table, first_layer, layers);
    row_buffer_allocate(&network->rows, pool, shape.rows, shape.spans);
}

void network_prepare(Drafter *drafter, const Model *model, const LayerWeights *layers) {
    Network *network = &drafter->network;
    forward_prepare(&network->forward);
    if (has_fault(drafter->setup.spec->faults, FAULT_NO_YARN_SCALE)) {
        network->forward.softmax_scale /= model->config.yarn_factor;
    }
    network->observing = network->drafting =
        layers_traffic(model, layers, network->cache.layout.layers);
}

void network_normalize(const Forward *forward, View input, View output, const float *gain, int rows,
                       int width) {
    op_norm(forward->device, &(NormArgs){.input = input,
                                         .output = output,
                                         .gain = gain,
                                         .epsilon = forward->config->norm_epsilon,
                                         .rows = rows,
                                         .width = width});
}

View network_gather(const Forward *forward, View states, const Rows *rows, View room) {
    if (!rows->source) return states;
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = states,
                                                  .output = room,
                                                  .from = rows->source,
                                                  .rows = rows->count,
                                                  .width = forward->config->hidden});
    return room;
}

JoinedInput network_join(const Drafter *drafter, View joined) {
    const Forward *forward = &drafter->network.forward;
    View second = view_from(forward, joined, 0, forward->config->hidden);
    bool swapped = has_fault(drafter->setup.spec->faults, FAULT_SWAPPED_EH_PROJ);
    return swapped ? (JoinedInput){second, joined} : (JoinedInput){joined, second};
}

void network_scale_logits(const Forward *forward, const DraftHead *head,
                          const DraftLogits *logits) {
    if (head->scale == 0 || head->scale == 1) return;
    queue_drafter_task(forward->device,
                       &(DrafterTaskArgs){.task = DRAFTER_TASK_SCALE,
                                          .count = logits->rows * logits->vocabulary,
                                          .constant = head->scale,
                                          .output = logits->values});
}

void traffic_add_product(Traffic *traffic, const Weight *weight) {
    traffic->fixed += weight_bytes(weight);
    traffic->flops_per_row += weight_flops(weight);
}

void stepwise_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room, const Model *model,
                       int first_layer, int layers) {
    network_allocate(drafter, pool, room, model, first_layer, layers);
    Network *network = &drafter->network;
    const Forward *forward = &network->forward;
    bool reuses = first_layer == model->config.full_layers && model->config.mla.mtp_reuses_list;
    int list_width = reuses ? (int)forward->lists.stride : 0;
    if (reuses) {
        ((Stepwise *)drafter)->lists =
            forward_new_view(forward, pool, forward->setup.rows, list_width);
    }
    network->kept =
        forward_new_view(forward, pool, 2 * room->proposals, model->config.hidden + list_width);
}

void stepwise_prepare(Stepwise *stepwise, const Model *model, const LayerWeights *layers) {
    Drafter *drafter = &stepwise->drafter;
    network_prepare(drafter, model, layers);
    drafter->network.head_bytes = weight_bytes(&stepwise->head.weight);
    if (has_fault(drafter->setup.spec->faults, FAULT_DRAFT_STATE_BEFORE_NORM)) {
        stepwise->feeds_normed = false;
    }
}

// A reused list goes wherever its row's state goes.
static void move_lists(const Stepwise *stepwise, CopyRowsArgs move) {
    move.width = (int)stepwise->lists.stride;
    if (move.width) op_copy_rows(stepwise->drafter.network.forward.device, &move);
}

static View kept_lists(const Network *network) {
    return view_from(&network->forward, network->kept, 0, network->forward.config->hidden);
}

void stepwise_observe(const Stepwise *stepwise, Pass *pass, View states) {
    const Network *network = &stepwise->drafter.network;
    const Forward *forward = &network->forward;
    stepwise->forward(stepwise, pass, states);
    forward_finish(forward, pass, NULL);
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = forward->residual,
                                                  .output = network->kept,
                                                  .to = row_buffer_destinations(&network->rows),
                                                  .rows = pass->rows.count,
                                                  .width = forward->config->hidden});
    move_lists(stepwise, (CopyRowsArgs){.input = forward->lists,
                                        .output = kept_lists(network),
                                        .to = row_buffer_destinations(&network->rows),
                                        .rows = pass->rows.count});
}

static void pick_drafts(const Stepwise *stepwise, Drafting *drafting, int step) {
    const Forward *forward = &stepwise->drafter.network.forward;
    for (int first = 0; first < drafting->count; first += drafting->logit_rows) {
        const DraftHead *head = &stepwise->head;
        DraftLogits logits = {.values = drafting->logits,
                              .first = first,
                              .rows = min_int(drafting->logit_rows, drafting->count - first),
                              .vocabulary = head->weight.rows,
                              .token_of = head->token_of};
        forward_logits(forward, &head->weight, view_from(forward, forward->normed, first, 0),
                       round_up(logits.rows, drafting->row_step), logits.values);
        network_scale_logits(forward, head, &logits);
        drafting->pick(drafting, step, &logits);
    }
}

// K heads, and K - 1 passes: d1 comes from the state that `observe` kept.
void stepwise_propose(const Drafter *drafter, Drafting *drafting) {
    const Stepwise *stepwise = (const Stepwise *)drafter;
    const Forward *forward = &drafter->network.forward;
    op_copy_rows(forward->device, &(CopyRowsArgs){.input = drafter->network.kept,
                                                  .output = forward->residual,
                                                  .from = drafting->kept,
                                                  .rows = drafting->count,
                                                  .width = forward->config->hidden});
    move_lists(stepwise, (CopyRowsArgs){.input = kept_lists(&drafter->network),
                                        .output = stepwise->lists,
                                        .from = drafting->kept,
                                        .rows = drafting->count});
    Pass pass = {.rows.count = drafting->count};
    for (int step = 1;; step++) {
        forward_finish(forward, &pass, stepwise->final_gain);
        pick_drafts(stepwise, drafting, step);
        if (step == drafting->length) return;
        if (step > 1) {
            move_lists(stepwise, (CopyRowsArgs){.input = forward->lists,
                                                .output = stepwise->lists,
                                                .rows = pass.rows.count});
        }
        pass = drafting->next_pass(drafting, step);
        if (pass.rows.count == 0) return;
        pass.has_lists = stepwise->lists.stride > 0;
        move_lists(stepwise, (CopyRowsArgs){.input = stepwise->lists,
                                            .output = forward->lists,
                                            .from = pass.rows.source,
                                            .rows = pass.rows.count});
        stepwise->forward(stepwise, &pass,
                          stepwise->feeds_normed ? forward->normed : forward->residual);
    }
}
