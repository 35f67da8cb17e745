#include "sim/model/footprint.h"

#include "sim/model/forward.h"

bool footprint_of(Footprint *footprint, const char *path, ModelOptions options,
                  const DeviceInfo *device, Error *err) {
    const ModelConfig *config = &footprint->config;
    options.weights = WEIGHTS_CHECKPOINT; // so that no MTP layer is made up
    if (!config_load(&footprint->config, path, &options, err)) return false;
    footprint->config.options.weights = WEIGHTS_SYNTHETIC;
    WeightSource *source;
    if (!weight_source_open(&source, path, config, err)) return false;
    footprint->parameters = weight_source_parameters(source);
    footprint->bytes = weight_source_bytes(source, device);
    weight_source_close(source);

    CacheLayout target = cache_layout_of(config, device->dtype, 0, config->layers);
    CacheLayout mtp = cache_layout_of(config, device->dtype, config->full_layers, config->has_mtp);
    footprint->weight_bytes =
        footprint->bytes.ends + footprint->bytes.layers + footprint->bytes.mtp;
    footprint->cache_bytes_per_token = cache_layout_token_bytes(&target);
    footprint->mtp_cache_bytes_per_token = cache_layout_token_bytes(&mtp);
    return true;
}

int64_t footprint_tokens(const Footprint *footprint, size_t memory_bytes) {
    if (footprint->weight_bytes >= memory_bytes) return 0;
    return (int64_t)((memory_bytes - footprint->weight_bytes) /
                     (footprint->cache_bytes_per_token + footprint->mtp_cache_bytes_per_token));
}

static bool fits(const char *path, ModelOptions options, const DeviceInfo *device,
                 size_t memory_bytes) {
    Footprint footprint;
    Error unsuited; // a share that does not divide the model, or more layers than it has
    return footprint_of(&footprint, path, options, device, &unsuited) &&
           footprint_tokens(&footprint, memory_bytes) > 0;
}

int fewest_ranks_that_fit(const char *path, ModelOptions options, const DeviceInfo *device,
                          size_t memory_bytes) {
    ModelConfig config;
    Error ignored;
    if (!config_load(&config, path, &options, &ignored)) return 0;
    for (int ranks = 1; ranks <= config.whole.heads; ranks++) {
        options.tensor_parallel = ranks;
        if (config.whole.heads % ranks == 0 && fits(path, options, device, memory_bytes)) {
            return ranks;
        }
    }
    return 0;
}

int most_layers_that_fit(const char *path, ModelOptions options, const DeviceInfo *device,
                         size_t memory_bytes) {
    int fitting = 0, too_many = MAX_MODEL_LAYERS + 1;
    while (too_many - fitting > 1) {
        options.layers = (fitting + too_many) / 2;
        if (fits(path, options, device, memory_bytes)) {
            fitting = options.layers;
        } else {
            too_many = options.layers;
        }
    }
    return fitting;
}
