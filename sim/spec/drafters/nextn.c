// An MTP layer in a folder of its own, as SGLang exports one, or that of another whole checkpoint.
#include "sim/model/families/tensor_names.h"
#include "sim/spec/drafters/draft_config.h"
#include "sim/spec/drafters/mtp.h"

#include <stdio.h>

typedef struct {
    Mtp mtp;
    MtpWeights weights;
} NextN;

static const DraftArchitecture architectures[] = {{.name = "NextN"}, {0}};

static bool read_layers(DraftConfig *config, const char *family, const ModelOptions *options,
                        ModelConfig *layers, Error *err) {
    // An export keeps the target's keys for its dense layers, but has the experts of its last.
    json_t *object = (json_t *)config->layer.object;
    json_put_int(object, "first_k_dense_replace", 0);
    json_object_del(object, "mlp_layer_types");
    json_object_del(object, "indexer_types");
    if (!config_read_as(layers, &config->file, &config->layer, family, NULL, options, err))
        return false;
    layers->layers = 1;
    return true;
}

static bool open_nextn(Drafter *drafter, Error *err) {
    NextN *nextn = (NextN *)drafter;
    if (!mtp_open(&nextn->mtp, drafter->setup.folder, &nextn->weights, err)) return false;
    DraftConfig config;
    bool ok = draft_config_open(&config, drafter->setup.folder->path, err);
    if (ok) draft_config_check_target(&config, &drafter->setup);
    ok = ok && config_file_check(&config.file, err);
    draft_config_close(&config);
    return ok;
}

static void place(Drafter *drafter, Loader *loader) {
    int index = loader->config->full_layers;
    NameScope scope;
    snprintf(scope.text, sizeof scope.text, "model.layers.%d.", index);
    if (index == 1 && !has_tensor(loader->checkpoint, scope.text, "eh_proj.weight"))
        scope = name_scope("model.layers.0.", "");
    if (loader->checkpoint && !has_tensor(loader->checkpoint, scope.text, "eh_proj.weight")) {
        error_set(&loader->failure, ERROR_INPUT,
                  "%s: it has no MTP layer (%seh_proj.weight). An ordinary model is for drafter = "
                  "draft_model",
                  drafter->setup.folder->path, scope.text);
    }
    ((NextN *)drafter)->weights = place_mtp_at(loader, scope.text, index);
}

const DrafterType nextn_drafter = {.name = "nextn",
                                   .traits = MTP_TRAITS | TRAIT_FOLDER,
                                   .size = sizeof(NextN),
                                   .architectures = architectures,
                                   .reads_models = true,
                                   .read_layers = read_layers,
                                   .open = open_nextn,
                                   .place = place,
                                   .allocate = mtp_allocate,
                                   .prepare = mtp_prepare,
                                   .observe = mtp_observe,
                                   .propose = stepwise_propose};
