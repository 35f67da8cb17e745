// A model's geometry, from its config.json.
#pragma once

#include "base/error.h"
#include "kernels/layers.h"

typedef enum { ATTENTION_ABSORBED, ATTENTION_MERGED, ATTENTION_MHA } AttentionKind;
typedef enum { WEIGHTS_CHECKPOINT, WEIGHTS_SYNTHETIC } WeightsKind;

// The settings that change what is loaded.
typedef struct {
    AttentionKind attention;
    WeightsKind weights;
    int tensor_parallel; // one rank's share of heads, MLP widths and vocabulary; 1 is all
    int layers;          // only the first so many; 0 is all
} ModelOptions;

enum { MAX_END_TOKENS = 8 };

typedef struct {
    char family[32]; // model_type
    int vocabulary;  // of the embedding
    int head_rows;   // this rank's share of the vocabulary
    int hidden;
    int layers, full_layers; // those that run, and the checkpoint's
    int context;             // the longest trace that can be computed faithfully
    MlaShape shape;
    int q_lora_rank; // 0: queries come from one projection
    int dense_width, expert_width, shared_width;
    Routing routing;
    bool has_mtp; // always, with synthetic weights
    bool fp8;
    float norm_epsilon;
    float latent_epsilon; // of q_a_layernorm and kv_a_layernorm
    bool rope_interleaved;
    float softmax_scale; // YaRN's factor included
    float yarn_factor;   // that factor, mscale²; 1 without YaRN
    int32_t end_tokens[MAX_END_TOKENS];
    int end_token_count;
} ModelConfig;

// Where `name` leads: a folder (or a config file) relative to `base_folder`, or else a hub name in
// the local Hugging Face cache. The result is the caller's to free.
char *model_locate(const char *name, const char *base_folder, Error *err);
// `path` is a folder or a config file. The options' share is applied.
bool config_load(ModelConfig *config, const char *path, const ModelOptions *options, Error *err);
// Fills [positions, rope / 2, (cos, sin)], YaRN included.
void config_rotations(const ModelConfig *config, int positions, float *rotations);
// Elements per token and layer.
int config_cache_width(const ModelConfig *config, AttentionKind attention);
