// Which checkpoint tensors make which weights. The names are the same in every family.
#pragma once

#include "sim/model/families/placement.h"
#include "sim/model/weights.h"

typedef struct {
    const char *body, *head; // what comes before "layers." and before "lm_head."
} TensorNames;

// `checkpoint` is NULL for synthetic weights.
TensorNames tensor_names_of(const Checkpoint *checkpoint);
bool tensor_names_have_mtp(const TensorNames *names, const Checkpoint *checkpoint,
                           const ModelConfig *config);

Weight place_embedding(Loader *loader, const TensorNames *names);
const float *place_final_gain(Loader *loader, const TensorNames *names);
Weight place_head(Loader *loader, const TensorNames *names);
LayerWeights place_layer(Loader *loader, const TensorNames *names, int index);
MtpWeights place_mtp(Loader *loader, const TensorNames *names);

// The same under any `scope`, such as "midlayer.". `index` chooses among the config's layers, and
// the attention's projections take `input_width` columns.
LayerWeights place_layer_at(Loader *loader, const char *scope, int index, int input_width);
MtpWeights place_mtp_at(Loader *loader, const char *scope, int index);
