// What a model takes on a device, from its config alone, by the same sum that loading makes.
#pragma once

#include "sim/model/weights.h"

typedef struct {
    ModelConfig config;
    ParameterCounts parameters;
    WeightBytes bytes;
    size_t weight_bytes;                                     // all parts, the MTP layer included
    size_t cache_bytes_per_token, mtp_cache_bytes_per_token; // the target's, and the drafter's
} Footprint;

// Never opens the weights, whatever `options.weights` says.
bool footprint_of(Footprint *footprint, const char *path, ModelOptions options,
                  const DeviceInfo *device, Error *err);
// Cache tokens in the memory that the weights leave; 0 if they do not fit.
int64_t footprint_tokens(const Footprint *footprint, size_t memory_bytes);

// Each changes one option until the weights fit, and gives 0 if they never do.
int fewest_ranks_that_fit(const char *path, ModelOptions options, const DeviceInfo *device,
                          size_t memory_bytes);
int most_layers_that_fit(const char *path, ModelOptions options, const DeviceInfo *device,
                         size_t memory_bytes);
