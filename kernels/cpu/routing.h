#pragma once

#include "kernels/layers.h"

typedef struct {
    int32_t expert;
    float weight;
    int32_t place; // among all the rows that go to experts, sorted by expert
} HostChoice;

// Fills `choices` [top_k] from one row's logits, which it overwrites. `workspace` holds
// routing->experts + routing->groups floats.
void choose_experts(HostChoice *choices, float *logits, const float *bias, const Routing *routing,
                    float *workspace);
