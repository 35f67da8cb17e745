#include "sim/model/model.h"

#include "base/text.h"

static Model unopened(Device *device, const char *path, const ModelOptions *options) {
    Pool empty = {.device = device};
    return (Model){.path = string_copy(path),
                   .options = *options,
                   .device = device,
                   .ends_pool = empty,
                   .layers_pool = empty,
                   .mtp_pool = empty};
}

bool model_open_bare(Model *model, Device *device, const char *path, const ModelConfig *config,
                     Error *err) {
    *model = unopened(device, path, &config->options);
    model->config = *config;
    if (quantization_check(&config->quantization, path, err) &&
        weight_source_open_bare(&model->source, path, config, err))
        return true;
    model_close(model);
    return false;
}

Loader model_loader(const Model *model, Pool *pool) {
    return weight_source_loader(model->source, device_info(model->device), pool);
}

bool model_open(Model *model, Device *device, const char *path, const ModelOptions *options,
                Error *err) {
    *model = unopened(device, path, options);
    if (!config_load(&model->config, path, options, err) ||
        !quantization_check(&model->config.quantization, path, err) ||
        !weight_source_open(&model->source, path, &model->config, err)) {
        model_close(model);
        return false;
    }
    model->config.has_mtp = weight_source_has_mtp(model->source);
    model->bytes = weight_source_bytes(model->source, device_info(device));
    return true;
}

static unsigned loaded_parts(const Model *model) {
    return (model->ends_pool.bytes ? MODEL_ENDS : 0) | (model->layers ? MODEL_LAYERS : 0) |
           (model->mtp_pool.bytes ? MODEL_MTP : 0);
}

static void model_unload(Model *model, unsigned parts) {
    if (parts & MODEL_ENDS) {
        pool_release(&model->ends_pool);
        model->embedding = model->head = (Weight){0};
        model->final_gain = NULL;
    }
    if (parts & MODEL_LAYERS) {
        pool_release(&model->layers_pool);
        free(model->layers);
        model->layers = NULL;
    }
    if (parts & MODEL_MTP) {
        pool_release(&model->mtp_pool);
        model->mtp = (MtpWeights){0};
    }
}

static bool load_layers(Model *model, Error *err) {
    model->layers = NEW(LayerWeights, model->config.layers);
    for (int i = 0; i < model->config.layers; i++) {
        if (!load_layer(model->source, &model->layers_pool, i, &model->layers[i], err))
            return false;
    }
    return true;
}

bool model_load(Model *model, unsigned parts, Error *err) {
    unsigned missing = parts & ~loaded_parts(model);
    bool ok =
        !(missing & MODEL_ENDS) || load_ends(model->source, &model->ends_pool, &model->embedding,
                                             &model->final_gain, &model->head, err);
    if (ok && missing & MODEL_LAYERS) ok = load_layers(model, err);
    if (ok && missing & MODEL_MTP) ok = load_mtp(model->source, &model->mtp_pool, &model->mtp, err);
    if (ok) return true;
    model_unload(model, missing);
    return error_prefix(err, "cannot load %s", model->path);
}

// Defaults add nothing, so that states saved before an option existed are still found.
bool model_arithmetic_digest(const Model *model, Digest *digest, Error *err) {
    if (!weight_source_digest(model->source, digest, err)) return false;
    const ModelConfig *config = &model->config;
    Text text = {0};
    text_append(&text, digest->hex);
    size_t plain_length = text.length;
    if (config->options.cache_dtype)
        text_printf(&text, " cache_dtype=%d", config->options.cache_dtype);
    if (config->options.activations == ACTIVATIONS_FP8) text_append(&text, " activations=fp8");
    if (config->mla.shape.heads && config->mla.latent_epsilon != OWN_LATENT_EPSILON)
        text_append(&text, " serving_epsilon");
    if (text.length > plain_length) *digest = digest_of(text.data, text.length);
    text_free(&text);
    return true;
}

size_t model_bytes(const Model *model, unsigned parts) {
    return (parts & MODEL_ENDS ? model->bytes.ends : 0) +
           (parts & MODEL_LAYERS ? model->bytes.layers : 0) +
           (parts & MODEL_MTP ? model->bytes.mtp : 0);
}

size_t model_loaded_bytes(const Model *model, unsigned parts) {
    return model_bytes(model, parts & loaded_parts(model));
}

void model_close(Model *model) {
    model_unload(model, MODEL_ENDS | MODEL_LAYERS | MODEL_MTP);
    weight_source_close(model->source);
    free(model->path);
    *model = (Model){0};
}
