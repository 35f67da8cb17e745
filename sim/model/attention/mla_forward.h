// A pass through a block of latent attention, by every path. See AttentionType.
#pragma once

#include "sim/model/forward.h"

void mla_allocate(Forward *forward, Pool *pool);
void mla_run(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input);
void mla_write_cache(const Forward *forward, const LayerWeights *layer, const Pass *pass,
                     View input);
// Whoever plans for a block must do this too, as it may move the cuts.
void mla_name_next_weights(AttendLatentArgs *args, const MlaWeights *weights, AttentionKind kind);
