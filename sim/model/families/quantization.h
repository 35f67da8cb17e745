// How a model's config says that its weights are quantised. A checkpoint's tensors have the last
// word on which of them are; synthetic weights and `inspect` go by this alone.
#pragma once

#include "sim/model/families/config_reader.h"

enum { MAX_MODEL_LAYERS = 1024 };

typedef enum {
    QUANTIZATION_NONE,
    QUANTIZATION_FP8,
    QUANTIZATION_INT4,
    QUANTIZATION_NVFP4,
    QUANTIZATION_MXFP4,
} QuantizationKind;

typedef struct {
    QuantizationKind kind;
    int group_size;           // INT4: the weights of a row that share a scale in the checkpoint
    bool power_of_two_scales; // FP8: the release asks for such scales of activations
    uint32_t left_out[MAX_MODEL_LAYERS + 1]; // by layer, a bit for each kind of projection
} Quantization;

// Reads quantization_config, of the file or else of `model`, or hf_quant_config.json beside the
// file. `layers` does not count the MTP layer. Faults go to the file's reader.
void quantization_read(Quantization *quantization, const ConfigFile *file,
                       const ConfigReader *model, int layers);

const char *quantization_name(QuantizationKind kind); // "fp8", "nvfp4"; NULL for none
// Whether the projection with this tensor name is quantised.
bool quantization_covers(const Quantization *quantization, const char *tensor_name);
// For the formats that are only recognised, the bits of a weight and its share of a scale; else 0.
double quantization_unsupported_bits(QuantizationKind kind);
// Refuses those by name.
bool quantization_check(const Quantization *quantization, const char *path, Error *err);
