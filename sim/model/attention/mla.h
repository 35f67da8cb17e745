// A layer's attention block, by every path.
#pragma once

#include "sim/model/forward.h"

void attention_allocate(Forward *forward, Pool *pool);
// From `normed` to `update`.
void attention_forward(const Forward *forward, const LayerWeights *weights, const Pass *pass);
