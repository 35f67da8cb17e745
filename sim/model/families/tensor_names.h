// Which checkpoint tensors make which weights. The names are the same in every family.
#pragma once

#include "sim/model/checkpoint/loader.h"
#include "sim/model/weights.h"

typedef struct {
    const char *body, *head; // what comes before "layers." and before "lm_head."
    AttentionKind attention;
} Layout;

// `checkpoint` is NULL for synthetic weights.
Layout layout_of(const Checkpoint *checkpoint, AttentionKind attention);
bool layout_has_mtp(const Layout *layout, const Checkpoint *checkpoint, const ModelConfig *config);

Weight place_embedding(Loader *loader, const Layout *layout);
const float *place_final_gain(Loader *loader, const Layout *layout);
Weight place_head(Loader *loader, const Layout *layout);
LayerWeights place_layer(Loader *loader, const Layout *layout, int index);
MtpWeights place_mtp(Loader *loader, const Layout *layout);
