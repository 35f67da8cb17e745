// A model's geometry, from its config.json.
#pragma once

#include "base/hash.h"
#include "kernels/layers.h"
#include "sim/model/attention/gqa.h"
#include "sim/model/attention/mla.h"
#include "sim/model/families/quantization.h"

typedef enum { WEIGHTS_CHECKPOINT, WEIGHTS_SYNTHETIC } WeightsKind;

typedef enum { CACHE_DTYPE_AUTO, CACHE_DTYPE_FP8, CACHE_DTYPE_FP8_DS_MLA } CacheDtype;

typedef enum { ACTIVATIONS_AUTO, ACTIVATIONS_FP8 } ActivationsKind;

// The settings that change what is loaded.
typedef struct {
    AttentionKind attention;
    WeightsKind weights;
    CacheDtype cache_dtype;
    ActivationsKind activations;
    int tensor_parallel;  // one rank's share of heads, MLP widths and vocabulary; 1 is all
    int layers;           // only the first so many; 0 is all
    bool serving_epsilon; // the two latent norms take rms_norm_eps, as in vLLM and SGLang
} ModelOptions;

enum { MAX_END_TOKENS = 8 };

// Far above any released model, and low enough that a matrix's rows fit an int.
enum {
    MAX_MODEL_VOCABULARY = 1 << 22,
    MAX_WIDTH = 1 << 17,
    MAX_HEADS = 1024,
    MAX_HEAD_SIZE = 4096,
    MAX_ROUTED_EXPERTS = 4096,
    MAX_SHARED_EXPERTS = 64,
    MAX_CONTEXT = 1 << 26,
};

// How RoPE's frequencies are stretched. Without scaling, the factor and the amplitude are 1.
typedef struct {
    int width;        // of the rotated part of a head
    bool interleaved; // pairs are adjacent, not half the width apart
    double theta, factor;
    double ramp_start,
        ramp_end; // pairs before the ramp keep their frequency; those after, 1/factor
    // Llama 3's ramp is instead over the turns that a pair makes in the trained context.
    double slow_turns, fast_turns;
    int trained_context;
    double amplitude; // multiplies cosines and sines
} Rope;

// The sizes that tensor parallelism divides.
typedef struct {
    int heads, dense_width, expert_width, shared_width;
} DividedSizes;

typedef struct {
    char family[32]; // model_type
    ModelOptions options;
    int vocabulary; // of the embedding
    int head_rows;  // this rank's share of the vocabulary
    int hidden;
    int layers, full_layers; // those that run, and the checkpoint's
    int context;             // the longest trace that can be computed faithfully
    const char *context_key; // the key that sets it: max_position_embeddings or index_topk
    const struct AttentionType *attention;
    MlaConfig mla;
    GqaConfig gqa;
    int heads, dense_width, expert_width, shared_width;
    Routing routing;
    DividedSizes whole; // over all ranks
    bool has_router_bias;
    bool has_experts[MAX_MODEL_LAYERS + 1]; // by layer; the MTP layer's index is full_layers
    bool has_indexer[MAX_MODEL_LAYERS + 1]; // likewise; other sparse layers share the last list
    bool slides[MAX_MODEL_LAYERS + 1]; // by layer: whether it sees only the last `window` tokens
    int window;
    bool has_mtp; // always, with synthetic weights; model_open clears it if the tensors are absent
    bool tied_head;    // the head is the embedding
    DType stored_type; // of the matrices that are not quantised
    Quantization quantization;
    float norm_epsilon;
    Rope rope;
    float softmax_scale; // YaRN's factor included
    float yarn_factor;   // that factor, mscale²; 1 without YaRN
    int32_t end_tokens[MAX_END_TOKENS];
    int end_token_count;
    Digest digest; // of the file's values, whatever their order and spacing
} ModelConfig;

// Where `name` leads: a folder (or a config file) relative to `base_folder`, or else a hub name in
// the local Hugging Face cache. The result is the caller's to free.
char *model_locate(const char *name, const char *base_folder, Error *err);
// `path` is a folder or a config file. The options' share is applied.
bool config_load(ModelConfig *config, const char *path, const ModelOptions *options, Error *err);
// For a drafter: one object of a config file as the family of that name, whatever its model_type.
// `defaults` is NULL, or a JSON object whose keys go before the family's own defaults.
bool config_read_as(ModelConfig *config, const ConfigFile *file, const ConfigReader *object,
                    const char *family, const char *defaults, const ModelOptions *options,
                    Error *err);
// Fills [positions, rope.width / 2, (cos, sin)], YaRN included.
void config_rotations(const ModelConfig *config, int positions, float *rotations);
