// Multi-head latent attention: its sizes, weights and activations.
#pragma once

#include "kernels/tensor.h"

// Over what the decode path attends.
typedef enum { ATTENTION_ABSORBED, ATTENTION_MERGED, ATTENTION_MHA } AttentionKind;

// Every family's own source builds the two latent norms without passing rms_norm_eps.
#define OWN_LATENT_EPSILON 1e-6f

typedef struct {
    MlaShape shape;
    int q_lora_rank;      // 0: queries come from one projection
    float latent_epsilon; // of q_a_layernorm and kv_a_layernorm
    // Sparse attention. A dense model's top_k is 0.
    IndexerShape indexer;
    bool indexer_interleaved;
    bool mtp_reuses_list; // draft steps attend to the list of the row that gave the first draft
} MlaConfig;

typedef struct {
    Weight query, key, by_head; // wq_b, wk, weights_proj
    const float *gain, *bias;   // k_norm
} IndexerWeights;

typedef struct {
    const float *query_gain, *latent_gain;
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
    Weight merged_query;    // [heads * (latent + rope), as `query`]
    Weight merged_output;   // [hidden, heads * latent]
    IndexerWeights indexer; // of a layer that has one
} MlaWeights;

typedef struct {
    View key, query, rotated;
    float *weights;
} IndexerBuffers;

typedef struct {
    View down, query, expanded, head_outputs;
    View latent_query, latent_output; // for the rows that attend to latents
    float *lse;
    IndexerBuffers indexer;
} MlaBuffers;
