// Writes checkpoints of any size, whose values are a function of a tensor's name. It spells out the
// tensors by itself, so that it does not share a mistake with the loader.
#pragma once

#include "base/json.h"
#include "kernels/tensor.h"

typedef struct {
    DType type;         // with FP8, the tensors that DeepSeek-V3 keeps in bf16 stay so
    size_t shard_bytes; // a shard ends at the first tensor past this size; 0: one file, no index
    bool fused_experts; // one tensor for all experts, as transformers holds them
    bool mtp_tables;    // the MTP layer has its own embedding and head
    bool hollow;        // all values are zeros that take no disk space
    const char *prefix; // before every name; may be NULL
    const char *omit;   // tensors whose names contain this are left out; may be NULL
} GeneratedModel;

// A small DeepSeek-V3 config with a dense, a MoE and an MTP layer, and these JSON members on top.
// Several of its sizes span more than one FP8 block without filling the last.
json_t *small_config(const char *changes);
// Writes config.json and the weights.
bool generate_model(const char *folder, const json_t *config, const GeneratedModel *how,
                    Error *err);

// Exact in every type, so that all types hold the same model. An expert's values go by the name of
// its own tensor, fused or not, and the prefix is no part of a name.
float generated_value(const char *name, int row, int column, int columns);
