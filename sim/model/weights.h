// Weights on a device, in the layout that the forward pass wants, one part at a time so that a
// scan can stream them. Each part lives in the caller's pool.
#pragma once

#include "base/hash.h"
#include "kernels/kernels.h"
#include "sim/model/families/config.h"

typedef struct {
    const float *input_gain, *query_gain, *latent_gain, *mlp_gain;
    // q_a_proj over kv_a_proj_with_mqa: [q_lora_rank + latent + rope, hidden]. Without a
    // q_lora_rank it is kv_a_proj_with_mqa alone.
    Weight down;
    Weight query;  // q_b_proj or q_proj: [heads * (nope + rope), q_lora_rank or hidden]
    Weight kv_b;   // [heads * (nope + value), latent]
    Weight output; // o_proj
    // ATTENTION_ABSORBED only.
    Weight w_uk; // [heads * latent, nope]
    Weight w_uv; // [heads * value, latent]
    // ATTENTION_MERGED only.
    Weight merged_query;  // [heads * (latent + rope), as `query`]
    Weight merged_output; // [hidden, heads * latent]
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
                        const ModelOptions *options, Error *err);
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
