#include "sim/model/weights.h"

#include "base/memory.h"
#include "sim/model/families/tensor_names.h"

struct WeightSource {
    ModelConfig config;
    Checkpoint *checkpoint; // NULL: synthetic weights
    TensorNames names;
    bool has_fp8;
    ParameterCounts parameters;
    Digest digest; // empty until asked for
};

Loader weight_source_loader(const WeightSource *source, const DeviceInfo *device, Pool *pool) {
    return (Loader){.config = &source->config,
                    .checkpoint = source->checkpoint,
                    .device = device,
                    .pool = pool};
}

static Loader loading(const WeightSource *source, Pool *pool) {
    return weight_source_loader(source, device_info(pool->device), pool);
}

typedef struct {
    Weight embedding, head;
    const float *final_gain;
} Ends;

static Ends place_ends(Loader *loader, const TensorNames *names) {
    Ends ends = {.embedding = place_embedding(loader, names)};
    ends.final_gain = place_final_gain(loader, names);
    ends.head = loader->config->tied_head ? ends.embedding : place_head(loader, names);
    ends.head.rows = loader->config->head_rows;
    return ends;
}

// Walks over every matrix that a run can ask for.
static bool survey(WeightSource *source, Error *err) {
    static const DeviceInfo as_stored = {.kind = DEVICE_CPU, .dtype = DTYPE_FP32};
    Loader loader = weight_source_loader(source, &as_stored, NULL);
    place_ends(&loader, &source->names);
    for (int i = 0; i < source->config.layers; i++) place_layer(&loader, &source->names, i);
    source->parameters.total = loader.parameters;
    source->parameters.active = loader.parameters - loader.idle_parameters;
    if (source->config.has_mtp) place_mtp(&loader, &source->names);
    source->parameters.mtp = loader.parameters - source->parameters.total;
    source->has_fp8 = loader.met_fp8;
    return loader_finish(&loader, err);
}

bool weight_source_open_bare(WeightSource **source, const char *path, const ModelConfig *config,
                             Error *err) {
    *source = NULL;
    Checkpoint *checkpoint = NULL;
    if (config->options.weights == WEIGHTS_CHECKPOINT && !checkpoint_open(&checkpoint, path, err)) {
        return false;
    }
    *source = NEW(WeightSource, 1);
    **source = (WeightSource){
        .config = *config, .checkpoint = checkpoint, .names = tensor_names_of(checkpoint)};
    return true;
}

bool weight_source_open(WeightSource **source, const char *path, const ModelConfig *config,
                        Error *err) {
    if (!weight_source_open_bare(source, path, config, err)) return false;
    WeightSource *opened = *source;
    opened->config.has_mtp = tensor_names_have_mtp(&opened->names, opened->checkpoint, config);
    if (survey(opened, err)) return true;
    weight_source_close(opened);
    *source = NULL;
    return false;
}

bool weight_source_has_mtp(const WeightSource *source) {
    return source->config.has_mtp;
}

bool weight_source_has_fp8(const WeightSource *source) {
    return source->has_fp8;
}

ParameterCounts weight_source_parameters(const WeightSource *source) {
    return source->parameters;
}

void weight_source_close(WeightSource *source) {
    if (source) checkpoint_close(source->checkpoint);
    free(source);
}

bool weight_source_digest(WeightSource *source, Digest *digest, Error *err) {
    if (!source->digest.hex[0]) {
        Hasher *hasher = hasher_new();
        hasher_add_string(hasher, source->config.digest.hex);
        bool ok = !source->checkpoint || checkpoint_hash(source->checkpoint, hasher, err);
        Digest whole = hasher_finish(hasher);
        if (!ok) return false;
        source->digest = whole;
    }
    *digest = source->digest;
    return true;
}

size_t weight_source_bytes_to_hash(const WeightSource *source) {
    if (!source->checkpoint || source->digest.hex[0]) return 0;
    return checkpoint_bytes_to_hash(source->checkpoint);
}

bool load_ends(WeightSource *source, Pool *pool, Weight *embedding, const float **final_gain,
               Weight *head, Error *err) {
    Loader loader = loading(source, pool);
    Ends ends = place_ends(&loader, &source->names);
    *embedding = ends.embedding;
    *final_gain = ends.final_gain;
    *head = ends.head;
    return loader_finish(&loader, err);
}

bool load_layer(WeightSource *source, Pool *pool, int index, LayerWeights *layer, Error *err) {
    Loader loader = loading(source, pool);
    *layer = place_layer(&loader, &source->names, index);
    return loader_finish(&loader, err);
}

bool load_mtp(WeightSource *source, Pool *pool, MtpWeights *mtp, Error *err) {
    if (!source->config.has_mtp) return error_input(err, "the model has no MTP layer");
    Loader loader = loading(source, pool);
    *mtp = place_mtp(&loader, &source->names);
    return loader_finish(&loader, err);
}

static size_t bytes_since_last(Loader *loader) {
    size_t bytes = loader->bytes;
    loader->bytes = 0;
    return bytes;
}

WeightBytes weight_source_bytes(const WeightSource *source, const DeviceInfo *device) {
    const TensorNames *names = &source->names;
    Loader loader = weight_source_loader(source, device, NULL);
    WeightBytes bytes = {0};
    place_embedding(&loader, names);
    bytes.embedding = bytes_since_last(&loader);
    place_final_gain(&loader, names);
    place_head(&loader, names);
    bytes.head = bytes_since_last(&loader);
    place_ends(&loader, names);
    bytes.ends = bytes_since_last(&loader);
    for (int i = 0; i < source->config.layers; i++) {
        place_layer(&loader, names, i);
        size_t layer = bytes_since_last(&loader);
        bytes.layers += layer;
        if (layer > bytes.largest_layer) bytes.largest_layer = layer;
    }
    if (source->config.has_mtp) place_mtp(&loader, names);
    bytes.mtp = bytes_since_last(&loader);
    return bytes;
}
