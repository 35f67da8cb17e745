#include "sim/spec/logits.h"

#include "sim/spec/tasks/queue.h"

#define NOT_FINITE(whose)                                                                          \
    "a logit of the " whose " is not finite: its weights hold a NaN or an infinity, or its "       \
    "activations overflow"

void check_target_logits(Device *device, const float *logits, int rows, int vocabulary,
                         const int32_t *live) {
    op_check_finite(device,
                    &(CheckFiniteArgs){NOT_FINITE("target"), logits, live, rows, vocabulary});
}

void check_draft_logits(Device *device, const DraftLogits *logits, const int32_t *live) {
    op_check_finite(device, &(CheckFiniteArgs){NOT_FINITE("drafter"), logits->values, live,
                                               logits->rows, logits->vocabulary});
}

void queue_likeliest_drafts(Device *device, const DraftLogits *logits, int32_t *tokens,
                            float *confidence) {
    op_argmax(device, &(ArgmaxArgs){.logits = logits->values,
                                    .token = tokens,
                                    .confidence = logits->own_confidence ? NULL : confidence,
                                    .rows = logits->rows,
                                    .vocabulary = logits->vocabulary});
    if (!logits->token_of) return;
    queue_drafter_task(device, &(DrafterTaskArgs){.task = DRAFTER_TASK_MAP_TOKENS,
                                                  .count = logits->rows,
                                                  .source = logits->token_of,
                                                  .tokens = tokens});
}
