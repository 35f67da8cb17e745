// What the drafters on the device share.
#pragma once

#include "sim/spec/drafters/drafter.h"

// For so many of that model's layers, from `first_layer` on.
void network_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room, const Model *model,
                      int first_layer, int layers);
void network_prepare(Drafter *drafter, const Model *model, const LayerWeights *layers);
// In place.
void network_normalize(const Forward *forward, View view, const float *gain, int rows, int width);

// A network that takes one pass for each draft. Its struct starts with this one.
typedef struct Stepwise Stepwise;

struct Stepwise {
    Drafter drafter;
    // Runs the layers, and leaves the pass for forward_finish. Rows take `states` by their source.
    void (*forward)(const Stepwise *stepwise, Pass *pass, View states);
    const float *final_gain;
    Weight head;
    View lists;        // where draft steps reuse sparse attention's lists: those of the last pass
    bool feeds_normed; // the next step takes the state after the final norm
};

void stepwise_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room, const Model *model,
                       int first_layer, int layers);
// Once the fields above are set.
void stepwise_prepare(Stepwise *stepwise, const Model *model, const LayerWeights *layers);
void stepwise_observe(const Stepwise *stepwise, Pass *pass, View states);
void stepwise_propose(const Drafter *drafter, Drafting *drafting);
