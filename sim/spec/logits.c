#include "sim/spec/logits.h"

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
                                    .confidence = confidence,
                                    .rows = logits->rows,
                                    .vocabulary = logits->vocabulary});
}
