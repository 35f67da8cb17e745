// The forward pass, one layer at a time. Every call only queues work.
#pragma once

#include "sim/model/cache.h"
#include "sim/model/model.h"

typedef struct {
    int rows, spans; // of any pass
    int decode_rows; // of a pass that takes the decode path
    int context;     // positions
    Planner planner;
    DecodeKernel decode_kernel;
} ForwardSetup;

// A model's activations. Between layers, its state is `residual` plus `update`.
typedef struct {
    Device *device;
    const ModelConfig *config;
    AttentionKind attention;
    DType dtype;
    ForwardSetup setup;
    float softmax_scale;
    View residual, update, normed;
    View down, query, expanded, head_outputs, latent_query, latent_output;
    float *lse, *rotations;
} Forward;

typedef struct {
    Rows rows;
    PagedCache cache;
    int tail_length;          // see AttendTailArgs; 0 has none
    int32_t *experts_touched; // optional, as in FeedForwardArgs
    bool started;             // a layer has run, so there is an update and a plan
} Pass;

void forward_allocate(Forward *forward, Pool *pool, const Model *model, ForwardSetup setup);
// Uploads the rotations and reserves the device's scratch memory.
void forward_prepare(Forward *forward);
size_t forward_scratch_bytes(const Forward *forward);

// Rows of `width` elements of the device's type.
View forward_new_view(const Forward *forward, Pool *pool, int rows, int width);
View view_from(const Forward *forward, View view, int row, int column);
size_t forward_state_bytes(const Forward *forward, int rows);

// A pass starts from the state in `residual`.
void forward_embed(const Forward *forward, const Weight *table, const Rows *rows);
void layer_forward(const Forward *forward, const LayerWeights *weights, Pass *pass);
// Embeds the rows and runs all of a loaded model's layers.
void stack_forward(const Forward *forward, const Model *model, const Cache *cache, Pass *pass);
// Leaves the whole state in `residual` and, given a gain, its norm in `normed`.
void forward_finish(const Forward *forward, const Pass *pass, const float *gain);
void forward_logits(const Forward *forward, const Weight *head, View states, int rows,
                    float *logits);
