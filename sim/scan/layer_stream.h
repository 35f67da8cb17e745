// A model's layers in order, each on the device only while it is needed.
#pragma once

#include "sim/model/model.h"

#include <pthread.h>

typedef struct {
    const Model *model;
    int index;
    Pool pool;
    LayerWeights weights;
    bool ok;
    Error failure;
} StreamedLayer;

// Start with `{.model = model, .loads_ahead = ...}`. It must stay where it is.
typedef struct {
    const Model *model;
    bool loads_ahead; // a thread loads the next layer while this one runs, so two must fit
    int next;
    StreamedLayer layers[2]; // even and odd
    pthread_t loader;
    bool loading;
} LayerStream;

// Releases the layer before. NULL after an error.
const LayerWeights *layer_stream_next(LayerStream *stream, Error *err);
void layer_stream_close(LayerStream *stream);
