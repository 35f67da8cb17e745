// The forward pass, one layer at a time. Every call only queues work.
#pragma once

#include "sim/model/cache.h"
#include "sim/model/model.h"

typedef struct {
    int rows, spans; // of any pass
    int decode_rows; // the most that Pass.decode_rows can be
    int context;     // positions
    Planner planner;
    DecodeKernel decode_kernel;
} ForwardSetup;

// A model's activations. Between layers, its state is `residual` plus `update`.
typedef struct {
    Device *device;
    const ModelConfig *config;
    DType dtype;
    ForwardSetup setup;
    float softmax_scale;
    View residual, update, normed;
    float *rotations;
    View lists; // sparse attention: by row, the slots that it attends to, kept from layer to layer
    MlaBuffers mla;
    GqaBuffers gqa;
} Forward;

// Tap i is the whole residual stream entering layer i; the tap after the last layer is its output.
typedef struct {
    const int *layers; // ascending
    int count;
    View output; // a row holds the taps side by side
} TapList;

typedef struct {
    Rows rows;
    int decode_rows; // the decode path's spans lie within the first so many rows; 0 means all
    LayerCache cache;
    TapList taps;             // optional
    Tail tail;                // optional, for a scan's decode rows
    int32_t *experts_touched; // optional, as in FeedForwardArgs
    bool has_lists;           // the caller has filled the forward's lists, so no indexer runs
    bool started;             // a layer has run, so there is an update and a plan
} Pass;

void forward_allocate(Forward *forward, Pool *pool, const Model *model, ForwardSetup setup);
// Uploads the rotations and reserves the device's scratch memory.
void forward_prepare(Forward *forward);
size_t forward_scratch_bytes(const Forward *forward);

// Of `layers` layers from `first_layer` on, which is ANY_LAYER for a cache that layers take in
// turn.
CacheLayout cache_layout_of(const ModelConfig *config, DType dtype, int first_layer, int layers);
void forward_allocate_cache(const Forward *forward, Cache *cache, Pool *pool,
                            const BlockTable *table, int first_layer, int layers);

// Rows of `width` elements of the device's type.
View forward_new_view(const Forward *forward, Pool *pool, int rows, int width);
View view_from(const Forward *forward, View view, int row, int column);
size_t forward_state_bytes(const Forward *forward, int rows);

// The same norm, for an output that goes straight into a product.
NormArgs forward_norm(const Forward *forward, NormArgs norm);

// A pass starts from the state in `residual`.
void forward_embed(const Forward *forward, const Weight *table, const Rows *rows);
void layer_forward(const Forward *forward, const LayerWeights *weights, Pass *pass);
// Its two halves. The first takes an input that is already normalised, and leaves `residual` alone.
void layer_attention(const Forward *forward, const LayerWeights *weights, Pass *pass, View input);
void layer_mlp(const Forward *forward, const LayerWeights *weights, const Pass *pass);
// Only the cache entries that layer_attention would write for that input.
void layer_write_cache(const Forward *forward, const LayerWeights *weights, const Pass *pass,
                       View input);
// Embeds the rows and runs all of a loaded model's layers, with the pass's taps.
void stack_forward(const Forward *forward, const Model *model, const Cache *cache, Pass *pass);
// Leaves the whole state in `residual` and, given a gain, its norm in `normed`.
void forward_finish(const Forward *forward, const Pass *pass, const float *gain);
void forward_logits(const Forward *forward, const Weight *head, View states, int rows,
                    float *logits);
