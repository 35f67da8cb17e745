// Weights on a device, in the layout that the forward pass wants, one part at a time so that a
// scan can stream them. Each part lives in the caller's pool.
#pragma once

#include "base/hash.h"
#include "kernels/kernels.h"
#include "sim/model/checkpoint/loader.h"

typedef struct {
    int index; // among its config's layers
    const float *input_gain, *mlp_gain;
    int window;                   // if not 0, a row sees only tokens less than this far from it
    float key_scale, value_scale; // of a CACHE_FP8 entry; 0 where the checkpoint has none
    MlaWeights mla;
    GqaWeights gqa;
    Mlp shared, experts;
    Weight router;
    const float *router_bias;
    Routing routing; // no experts in a dense layer
} LayerWeights;

typedef struct {
    LayerWeights layer;
    const float *embedding_gain, *state_gain; // enorm, hnorm
    Weight eh_proj;                           // [hidden, 2 * hidden]
    const float *final_gain;                  // shared_head.norm
    Weight embedding, head;                   // NULL data where the layer has none of its own
} MtpWeights;

typedef struct WeightSource WeightSource;

// Opens a checkpoint and checks every tensor's presence, shape, type and extent without reading
// its data; or, for synthetic weights, stands for seeded random ones.
bool weight_source_open(WeightSource **source, const char *path, const ModelConfig *config,
                        Error *err);
// The same for a folder that is no whole model. Nothing is checked until a loader walks over it.
bool weight_source_open_bare(WeightSource **source, const char *path, const ModelConfig *config,
                             Error *err);
// With no pool, it only checks and measures for that device.
Loader weight_source_loader(const WeightSource *source, const DeviceInfo *device, Pool *pool);
// What the tensors say, where a config may be wrong: transformers drops the MTP layer on saving.
bool weight_source_has_mtp(const WeightSource *source);
bool weight_source_has_fp8(const WeightSource *source);
void weight_source_close(WeightSource *source); // takes NULL
// Of the config and the tensors, with no paths.
bool weight_source_digest(WeightSource *source, Digest *digest, Error *err);
// What that would have to read of large files now; later runs find their digests remembered.
size_t weight_source_bytes_to_hash(const WeightSource *source);

// Both of the above, with one copy of a head that is tied to the embedding.
bool load_ends(WeightSource *source, Pool *pool, Weight *embedding, const float **final_gain,
               Weight *head, Error *err);
bool load_layer(WeightSource *source, Pool *pool, int index, LayerWeights *layer, Error *err);
bool load_mtp(WeightSource *source, Pool *pool, MtpWeights *mtp, Error *err);

// Device bytes that the loaders above take.
typedef struct {
    size_t embedding, head, ends, layers, largest_layer, mtp;
} WeightBytes;

WeightBytes weight_source_bytes(const WeightSource *source, const DeviceInfo *device);

// Active parameters leave out the routed experts that a token does not choose.
typedef struct {
    int64_t total, active; // of the target
    int64_t mtp;
} ParameterCounts;

ParameterCounts weight_source_parameters(const WeightSource *source);
