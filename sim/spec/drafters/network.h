// What the drafters on the device share.
#pragma once

#include "sim/spec/drafters/drafter.h"

// For so many of that model's layers, from `first_layer` on.
void network_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room, const Model *model,
                      int first_layer, int layers);
void network_prepare(Drafter *drafter, const Model *model, const LayerWeights *layers);
void network_normalize(const Forward *forward, View input, View output, const float *gain, int rows,
                       int width);
// The states by the rows' source, in `room`. Rows with no source take the states as they lie.
View network_gather(const Forward *forward, View states, const Rows *rows, View room);

// The halves of a first layer's input.
typedef struct {
    View embedding, state;
} JoinedInput;

JoinedInput network_join(const Drafter *drafter, View joined);

typedef struct {
    Weight weight;
    float scale;             // of the logits; 0 stands for 1
    const int32_t *token_of; // as in DraftLogits
} DraftHead;

void network_scale_logits(const Forward *forward, const DraftHead *head, const DraftLogits *logits);
void traffic_add_product(Traffic *traffic, const Weight *weight);

// A network that takes one pass for each draft. Its struct starts with this one.
typedef struct Stepwise Stepwise;

struct Stepwise {
    Drafter drafter;
    // Runs the layers, and leaves the pass for forward_finish. Rows take `states` as in
    // network_gather.
    void (*forward)(const Stepwise *stepwise, Pass *pass, View states);
    const float *final_gain;
    DraftHead head;
    View lists;        // where draft steps reuse sparse attention's lists: those of the last pass
    bool feeds_normed; // the next step takes the state after the final norm
};

void stepwise_allocate(Drafter *drafter, Pool *pool, const DraftRoom *room, const Model *model,
                       int first_layer, int layers);
// Once the fields above are set.
void stepwise_prepare(Stepwise *stepwise, const Model *model, const LayerWeights *layers);
void stepwise_observe(const Stepwise *stepwise, Pass *pass, View states);
void stepwise_propose(const Drafter *drafter, Drafting *drafting);
