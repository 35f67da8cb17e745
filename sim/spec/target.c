#include "sim/spec/target.h"

#include "sim/spec/logits.h"

#include <string.h>

void target_allocate(Target *target, Pool *pool, const Model *model, const States *saved,
                     const BlockTable *table, ForwardSetup shape) {
    *target = (Target){.model = model, .saved = saved};
    const ModelConfig *config = &model->config;
    Forward *forward = &target->forward;
    forward_allocate(forward, pool, model, shape);
    forward_allocate_cache(forward, &target->cache, pool, table, 0, saved ? 0 : config->layers);
    row_buffer_allocate(&target->rows, pool, shape.rows, shape.spans);
    target->last_states = forward_new_view(forward, pool, shape.decode_rows, config->hidden);
    if (saved)
        target->staged = pool_allocate_staging(pool, forward_state_bytes(forward, shape.rows));
}

void target_prepare(Target *target) {
    const Model *model = target->model;
    forward_prepare(&target->forward);
    if (target->saved) return;
    target->traffic = layers_traffic(model, model->layers, model->config.layers);
    target->traffic.fixed += weight_bytes(&model->head);
}

void target_expect(const Target *target, const Sequence *sequence, int position, int count,
                   int row) {
    const States *saved = target->saved;
    for (int i = 0; saved && i < count; i++) {
        // The last token has no state, nor has any row past it.
        int known = min_int(position + i, sequence->end - 2);
        memcpy(target->staged + (row + i) * saved->row_bytes,
               states_of(saved, sequence->index) + known * saved->row_bytes, saved->row_bytes);
    }
}

void target_queue(const Target *target, const Rows *rows, int decode_rows,
                  int32_t *experts_touched) {
    const Forward *forward = &target->forward;
    Pass pass = {.rows = *rows, .decode_rows = decode_rows, .experts_touched = experts_touched};
    if (target->saved) {
        device_upload(forward->device, forward->residual.data, target->staged,
                      forward_state_bytes(forward, rows->count));
    } else {
        stack_forward(forward, target->model, &target->cache, &pass);
    }
    forward_finish(forward, &pass, target->model->final_gain);
}

TargetStates target_states(const Target *target) {
    return (TargetStates){.residual = target->forward.residual, .normed = target->forward.normed};
}

bool target_queue_logits(const Target *target, View states, int rows, const int32_t *live,
                         float *logits) {
    if (target->saved) return false;
    const Weight *head = &target->model->head;
    forward_logits(&target->forward, head, states, rows, logits);
    check_target_logits(target->forward.device, logits, rows, head->rows, live);
    return true;
}
