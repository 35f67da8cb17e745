// The weights that let decoding attend over the latents, derived from a layer's loaded ones.
#pragma once

#include "sim/model/checkpoint/loader.h"

// Splits kv_b into w_uk and w_uv.
void absorb_split(Loader *loader, MlaWeights *layer);
// Multiplies them into merged_query and merged_output.
void absorb_merge(Loader *loader, MlaWeights *layer);
