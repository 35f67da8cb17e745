#include "sim/spec/target.h"

#include "sim/spec/logits.h"

#include <string.h>

void target_allocate(Target *target, Pool *pool, const Model *model, const States *saved,
                     Numbers taps, const BlockTable *table, ForwardSetup shape) {
    *target = (Target){.model = model, .saved = saved, .taps = taps};
    const ModelConfig *config = &model->config;
    Forward *forward = &target->forward;
    forward_allocate(forward, pool, model, shape);
    forward_allocate_cache(forward, &target->cache, pool, table, 0, saved ? 0 : config->layers);
    target->tapped = forward_new_view(forward, pool, shape.rows, taps.count * config->hidden);
    row_buffer_allocate(&target->rows, pool, shape.rows, shape.spans);
    target->last_states = forward_new_view(forward, pool, shape.decode_rows, config->hidden);
    if (saved)
        target->staged = pool_allocate_staging(pool, (1 + taps.count) *
                                                         forward_state_bytes(forward, shape.rows));
}

void target_prepare(Target *target) {
    const Model *model = target->model;
    forward_prepare(&target->forward);
    if (target->saved) return;
    target->traffic = layers_traffic(model, model->layers, model->config.layers);
    target->traffic.fixed += weight_bytes(&model->head);
}

static char *staged_plane(const Target *target, int plane) {
    return target->staged +
           plane * forward_state_bytes(&target->forward, target->forward.setup.rows);
}

void upload_state_plane(const Forward *forward, View tapped, int plane, const char *states,
                        int rows) {
    int hidden = forward->config->hidden;
    View landing = plane ? forward->update : forward->residual;
    device_upload(forward->device, landing.data, states, forward_state_bytes(forward, rows));
    if (plane == 0) return;
    op_copy_rows(forward->device,
                 &(CopyRowsArgs){.input = landing,
                                 .output = view_from(forward, tapped, 0, (plane - 1) * hidden),
                                 .rows = rows,
                                 .width = hidden});
}

void target_expect(const Target *target, const Sequence *sequence, int position, int count,
                   int row) {
    const States *saved = target->saved;
    for (int i = 0; saved && i < count; i++) {
        // The last token has no state, nor has any row past it.
        size_t known =
            saved->first_rows[sequence->index] + min_int(position + i, sequence->end - 2);
        for (int plane = 0; plane < saved->count; plane++) {
            memcpy(staged_plane(target, plane) + (row + i) * saved->row_bytes,
                   saved->planes[plane].data + known * saved->row_bytes, saved->row_bytes);
        }
    }
}

void target_queue(const Target *target, const Rows *rows, int decode_rows,
                  int32_t *experts_touched) {
    const Forward *forward = &target->forward;
    Pass pass = {.rows = *rows,
                 .decode_rows = decode_rows,
                 .taps = {target->taps.values, target->taps.count, target->tapped},
                 .experts_touched = experts_touched};
    if (target->saved) {
        for (int plane = 0; plane < target->saved->count; plane++) {
            upload_state_plane(forward, target->tapped, plane, staged_plane(target, plane),
                               rows->count);
        }
    } else {
        stack_forward(forward, target->model, &target->cache, &pass);
    }
    forward_finish(forward, &pass, target->model->final_gain);
}

TargetStates target_states(const Target *target) {
    return (TargetStates){target->forward.residual, target->forward.normed, target->tapped};
}

bool target_queue_logits(const Target *target, View states, int rows, const int32_t *live,
                         float *logits) {
    if (target->saved) return false;
    const Weight *head = &target->model->head;
    forward_logits(&target->forward, head, states, rows, logits);
    check_target_logits(target->forward.device, logits, rows, head->rows, live);
    return true;
}
