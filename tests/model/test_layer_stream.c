#include "base/file.h"
#include "sim/scan/layer_stream.h"
#include "tests/support/generated_model.h"
#include "tests/support/jobs.h"

#include <string.h>

enum { LAYERS = 5 };

// An MLP this wide takes the GPU's path for large uploads, in more than one part.
static Model *open_generated(DeviceKind kind) {
    json_t *config = small_config("\"num_hidden_layers\": 5, \"first_k_dense_replace\": 5,"
                                  "\"num_nextn_predict_layers\": 0, \"intermediate_size\": 8000");
    Error err = {0};
    GeneratedModel how = {.type = DTYPE_FP32};
    assert_ok(generate_model(scratch_path("m"), config, &how, &err), err);
    json_decref(config);
    return &stage_open(kind, scratch_path("m"), (ModelOptions){0})->model;
}

static void assert_is_layer(Device *device, const LayerWeights *weights, int index) {
    const Weight *down = &weights->shared.down;
    size_t count = (size_t)down->rows * down->columns, wrong = 0;
    float *values = NEW(float, count);
    device_download(device, values, down->data, count * sizeof(float));
    device_wait(device);
    char *name = string_format("model.layers.%d.mlp.down_proj.weight", index);
    for (size_t i = 0; i < count; i += 97) {
        wrong += values[i] != generated_value(name, (int)(i / down->columns),
                                              (int)(i % down->columns), down->columns);
    }
    free(name);
    free(values);
    cr_assert(count > 0 && wrong == 0, "layer %d: %zu wrong values", index, wrong);
}

TestOnBothBackEnds(layer_stream, gives_each_layer_in_turn) {
    const Model *model = open_generated(kind);
    for (int ahead = 0; ahead < 2; ahead++) {
        LayerStream stream = {.model = model, .loads_ahead = ahead};
        for (int i = 0; i < LAYERS; i++) {
            Error err = {0};
            const LayerWeights *weights = layer_stream_next(&stream, &err);
            assert_ok(weights != NULL, err);
            cr_assert_eq(stream.loading, ahead && i + 1 < LAYERS);
            assert_is_layer(model->device, weights, i);
        }
        layer_stream_close(&stream);
    }
}

TestOnBothBackEnds(layer_stream, reports_a_failure_of_the_loading_thread) {
    LayerStream stream = {.model = open_generated(kind), .loads_ahead = true};
    Error err = {0};
    assert_ok(layer_stream_next(&stream, &err) != NULL, err);
    cr_assert_eq(remove(scratch_path("m/model.safetensors")), 0);
    // The second layer may have been read by now, but not the third.
    cr_assert(!layer_stream_next(&stream, &err) || !layer_stream_next(&stream, &err));
    assert_contains(err.message, "model.safetensors");
    layer_stream_close(&stream);
}
