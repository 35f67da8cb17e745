#include "tests/support/models.h"

#include "base/text.h"

const char *scratch_model(const char *changes, GeneratedModel how) {
    static int count;
    const char *folder = scratch_path(keep_until_exit(string_format("model-%d", count++)));
    json_t *config = small_config(changes);
    Error err = {0};
    assert_ok(generate_model(folder, config, &how, &err), err);
    json_decref(config);
    return folder;
}

Model load_whole_model(Device *device, const char *path, ModelOptions options) {
    Model model;
    Error err = {0};
    assert_ok(model_open(&model, device, path, &options, &err), err);
    unsigned parts = MODEL_ENDS | MODEL_LAYERS | (model.config.has_mtp ? MODEL_MTP : 0);
    assert_ok(model_load(&model, parts, &err), err);
    return model;
}
