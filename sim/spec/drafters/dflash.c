// DFlash: one pass over the newest token and a row of masks drafts the whole block.
#include "base/file.h"
#include "kernels/convert.h"
#include "sim/spec/drafters/block.h"
#include "sim/spec/drafters/torch_file.h"

static const DraftArchitecture architectures[] = {{.name = "DFlashDraftModel", .family = "qwen3"},
                                                  {0}};

// NULL where the folder has none.
static char *mask_embedding_path(const char *config_path) {
    char *folder = folder_exists(config_path) ? string_copy(config_path) : path_folder(config_path);
    char *path = path_join(folder, "mask_embedding.pt");
    free(folder);
    if (file_exists(path)) return path;
    free(path);
    return NULL;
}

static bool read_layers(DraftConfig *config, const char *family, const ModelOptions *options,
                        ModelConfig *layers, Error *err) {
    char *path = mask_embedding_path(config->file.path);
    Digest both[2] = {config->file.digest};
    bool ok = block_read_layers(config, family, options, layers, err) &&
              (!path || digest_of_file(path, &both[1], err));
    if (ok && path) layers->digest = digest_of(both, sizeof both); // it is part of the weights
    free(path);
    return ok;
}

static BlockOptions read_options(const DraftConfig *config) {
    ConfigReader section = block_section(config);
    bool from_anchor = config_bool_or(&config->top, "sample_from_anchor", false);
    return (BlockOptions){
        .from_anchor = config_bool_or(&section, "sample_from_anchor", from_anchor),
        .causal = config->speculators
                      ? !config_bool_or(&config->top, "sliding_window_non_causal", true)
                      : CAUSAL_BY_LAYER};
}

static bool open_dflash(Drafter *drafter, Error *err) {
    DraftConfig config;
    bool ok = draft_config_open(&config, drafter->setup.folder->path, err) &&
              block_read_options((BlockDrafter *)drafter, &config, read_options(&config), err);
    draft_config_close(&config);
    return ok;
}

static void place(Drafter *drafter, Loader *loader) {
    block_place(drafter, loader);
    char *path = mask_embedding_path(drafter->setup.folder->path);
    int hidden = loader->config->hidden;
    DType type = loader->device->dtype;
    float *values = NEW(float, 2 * hidden), *packed = values + hidden;
    if (path && loader->failure.kind == ERROR_NONE &&
        torch_file_read(path, hidden, values, &loader->failure)) {
        const void *row = ((BlockDrafter *)drafter)->mask_embedding =
            loader_allocate(loader, type, 1, hidden).data;
        convert_from_floats(packed, type, values, hidden);
        if (loader_fills(loader))
            device_upload(loader->pool->device, (void *)row, packed, hidden * dtype_size(type));
    }
    free(values);
    free(path);
}

const DrafterType dflash_drafter = {.name = "dflash",
                                    .traits = TRAIT_NETWORK | TRAIT_FOLDER | TRAIT_TARGET_STATES |
                                              TRAIT_TAPS,
                                    .size = sizeof(BlockDrafter),
                                    .architectures = architectures,
                                    .read_layers = read_layers,
                                    .open = open_dflash,
                                    .close = block_close,
                                    .place = place,
                                    .allocate = block_allocate,
                                    .prepare = block_prepare,
                                    .observe = block_observe,
                                    .propose = block_propose};
