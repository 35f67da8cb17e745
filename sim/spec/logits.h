// What rounds and scans both do with logits. A logit that is not finite fails the device.
#pragma once

#include "sim/spec/drafters/drafting.h"

// Rows from `live` on, if that is given, are fillers.
void check_target_logits(Device *device, const float *logits, int rows, int vocabulary,
                         const int32_t *live);
void check_draft_logits(Device *device, const DraftLogits *logits, const int32_t *live);
// Each row's likeliest draft and, optionally, the drafter's confidence in it.
void queue_likeliest_drafts(Device *device, const DraftLogits *logits, int32_t *tokens,
                            float *confidence);
