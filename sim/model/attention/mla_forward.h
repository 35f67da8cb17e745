// A pass through a block of latent attention, by every path. See AttentionType.
#pragma once

#include "sim/model/forward.h"

void mla_allocate(Forward *forward, Pool *pool);
void mla_run(const Forward *forward, const LayerWeights *layer, const Pass *pass, View input);
void mla_write_cache(const Forward *forward, const LayerWeights *layer, const Pass *pass,
                     View input);
