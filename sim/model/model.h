// A model: its config and checked weight source, and whichever parts are on the device.
#pragma once

#include "sim/model/weights.h"

typedef struct {
    char *path;
    ModelOptions options;
    ModelConfig config;
    WeightSource *source;
    Device *device;
    WeightBytes bytes; // on that device
    Pool ends_pool, layers_pool, mtp_pool;
    Weight embedding, head;
    const float *final_gain;
    LayerWeights *layers; // NULL until loaded
    MtpWeights mtp;
} Model;

// The embedding, final norm and head are the "ends".
typedef enum { MODEL_ENDS = 1, MODEL_LAYERS = 2, MODEL_MTP = 4 } ModelPart;

// Checks the config and the checkpoint, and loads nothing: a run loads the parts that it needs,
// and they stay for later runs. `device` must outlive the model.
bool model_open(Model *model, Device *device, const char *path, const ModelOptions *options,
                Error *err);
// A drafter's folder, which has none of those parts: its owner places what it finds there, with a
// loader that fills `pool` or, given none, only checks and measures.
bool model_open_bare(Model *model, Device *device, const char *path, const ModelConfig *config,
                     Error *err);
Loader model_loader(const Model *model, Pool *pool);
bool model_load(Model *model, unsigned parts, Error *err);
// Of its weights, and of those options that change its states beyond the rounding of its type.
bool model_arithmetic_digest(const Model *model, Digest *digest, Error *err);
// Device bytes of those parts, and of those among them that are loaded.
size_t model_bytes(const Model *model, unsigned parts);
size_t model_loaded_bytes(const Model *model, unsigned parts);
void model_close(Model *model); // safe on a zeroed model
