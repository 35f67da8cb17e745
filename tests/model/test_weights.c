#include "base/file.h"
#include "kernels/convert.h"
#include "tests/support/gpu.h"
#include "tests/support/models.h"

#include <stdio.h>
#include <unistd.h>

enum { ALL_PARTS = MODEL_ENDS | MODEL_LAYERS | MODEL_MTP };

static Device *device;

static void open_cpu(void) {
    Error err = {0};
    assert_ok(device_open(&device, DEVICE_CPU, 0, DTYPE_FP32, &err), err);
}

static void close_device(void) {
    device_close(device);
}

TestSuite(weights, .init = open_cpu, .fini = close_device);

static void *download(const void *from, size_t bytes) {
    void *copy = keep_until_exit(allocate(bytes + 1, 1));
    device_download(device, copy, from, bytes);
    device_wait(device);
    return copy;
}

static const float *floats_of(const Weight *weight) {
    size_t count = (size_t)weight->rows * weight->columns;
    Weight copy = *weight;
    copy.data = download(weight->data, weight->rows * weight_row_bytes(weight));
    if (copy.scales)
        copy.scales =
            download(weight->scales, dtype_bytes(copy.scale_type, weight_scale_count(weight)));
    float *floats = keep_until_exit(NEW(float, count));
    weight_rows_to_floats(floats, &copy, 0, weight->rows);
    return floats;
}

// The weight's rows from `first` on are the top left corner of a tensor with `stored_columns`.
static void assert_rows(const Weight *weight, int first, int rows, const char *name,
                        int stored_columns) {
    const float *values = floats_of(weight) + (size_t)first * weight->columns;
    int wrong = 0;
    for (int i = 0; i < rows * weight->columns; i++) {
        int row = i / weight->columns, column = i % weight->columns;
        wrong += values[i] != generated_value(name, row, column, stored_columns);
    }
    cr_assert(rows > 0 && wrong == 0, "%s: %d values differ", name, wrong);
}

static void assert_vector(const float *vector, int size, const char *name) {
    assert_rows(&(Weight){.data = vector, .rows = 1, .columns = size}, 0, 1, name, size);
}

#define LAYER "model.layers.1."

static void assert_model(const Model *model) {
    const ModelConfig *config = &model->config;
    const LayerWeights *layer = &model->layers[1];
    int width = config->expert_width, heads = config->heads;
    assert_rows(&model->embedding, 0, 200, "model.embed_tokens.weight", 160);
    assert_rows(&model->head, 0, config->head_rows, "lm_head.weight", 160);
    assert_rows(&layer->mla.down, 0, 48, LAYER "self_attn.q_a_proj.weight", 160);
    assert_rows(&layer->mla.down, 48, 160, LAYER "self_attn.kv_a_proj_with_mqa.weight", 160);
    assert_rows(&layer->mla.query, 0, heads * 48, LAYER "self_attn.q_b_proj.weight", 48);
    assert_rows(&layer->mla.kv_b, 0, heads * 80, LAYER "self_attn.kv_b_proj.weight", 144);
    assert_rows(&layer->mla.output, 0, 160, LAYER "self_attn.o_proj.weight", 192);
    assert_rows(&layer->router, 0, 4, LAYER "mlp.gate.weight", 160);
    assert_rows(&layer->experts.gate_up, 7 * width, width, LAYER "mlp.experts.3.up_proj.weight",
                160);
    assert_rows(&layer->experts.down, 320, 160, LAYER "mlp.experts.2.down_proj.weight",
                config->whole.expert_width);
    assert_rows(&model->mtp.eh_proj, 0, 160, "model.layers.2.eh_proj.weight", 320);
    assert_vector(layer->router_bias, 4, LAYER "mlp.gate.e_score_correction_bias");
    assert_vector(model->mtp.embedding_gain, 160, "model.layers.2.enorm.weight");
    assert_vector(model->mtp.state_gain, 160, "model.layers.2.hnorm.weight");
    assert_vector(model->mtp.final_gain, 160, "model.layers.2.shared_head.norm.weight");
    cr_assert_eq(model_bytes(model, ALL_PARTS),
                 model->ends_pool.bytes + model->layers_pool.bytes + model->mtp_pool.bytes);
}

static DType kept_type(DType stored) {
    const DeviceInfo *info = device_info(device);
    bool keeps = info->kind == DEVICE_CPU || (stored == DTYPE_FP8 && info->dtype == DTYPE_BF16);
    return keeps ? stored : info->dtype;
}

static void assert_every_type_and_share(void) {
    for (DType type = DTYPE_FP32; type <= DTYPE_FP8; type++) {
        const char *path = scratch_model("", (GeneratedModel){.type = type, .shard_bytes = 300000});
        for (int ranks = 1; ranks <= 2; ranks++) {
            Model model = load_whole_model(device, path, (ModelOptions){.tensor_parallel = ranks});
            assert_model(&model);
            cr_assert_eq(model.layers[1].experts.down.type, kept_type(type));
            cr_assert_eq(model.layers[1].mla.output.columns, 192 / ranks);
            cr_assert_eq(weight_source_has_fp8(model.source), type == DTYPE_FP8);
            cr_assert(model.layers[1].mla.kv_b.type != DTYPE_FP8 && !model.mtp.head.data);
            model_close(&model);
        }
    }
}

Test(weights, every_type_and_share_holds_the_stored_values) {
    assert_every_type_and_share();
}

Test(weights, fused_experts_and_nested_names_hold_the_same_values) {
    GeneratedModel how = {.type = DTYPE_FP8, .fused_experts = true, .prefix = "language_model."};
    const char *path = scratch_model("\"moe_intermediate_size\": 256", how);
    for (int ranks = 1; ranks <= 2; ranks++) {
        Model model = load_whole_model(device, path, (ModelOptions){.tensor_parallel = ranks});
        assert_model(&model);
        model_close(&model);
    }
}

Test(weights, a_tensor_may_span_several_windows) {
    const char *changes = "\"intermediate_size\": 14000, \"num_nextn_predict_layers\": 0";
    const char *path = scratch_model(changes, (GeneratedModel){.type = DTYPE_FP8});
    Model model = load_whole_model(device, path, (ModelOptions){0});
    assert_rows(&model.layers[0].shared.down, 0, 160, "model.layers.0.mlp.down_proj.weight", 14000);
    model_close(&model);
}

static bool near(double value, double expected) {
    double tolerance = device_info(device)->dtype == DTYPE_BF16 ? 1.0 / 256 : 1e-6;
    return fabs(value - expected) <= tolerance * fabs(expected) + 1e-6;
}

// Checks the last head, whose place depends on all the sizes.
static void assert_derived_weights(void) {
    enum { HEAD = 3, NOPE = 32, ROPE = 16, VALUE = 48, LATENT = 144, RANK = 48 };
    const char *path = scratch_model("", (GeneratedModel){.type = DTYPE_FP8});
    Model split = load_whole_model(device, path, (ModelOptions){.attention = ATTENTION_ABSORBED});
    Model merged = load_whole_model(device, path, (ModelOptions){.attention = ATTENTION_MERGED});
    assert_model(&merged);
    const LayerWeights *layer = &split.layers[1], *other = &merged.layers[1];
    const float *keys = floats_of(&layer->mla.kv_b) + HEAD * (NOPE + VALUE) * LATENT;
    const float *values = keys + NOPE * LATENT;
    const float *w_uk = floats_of(&layer->mla.w_uk) + HEAD * LATENT * NOPE;
    const float *w_uv = floats_of(&layer->mla.w_uv) + HEAD * VALUE * LATENT;
    const float *query = floats_of(&layer->mla.query) + HEAD * (NOPE + ROPE) * RANK;
    const float *output = floats_of(&layer->mla.output) + 159 * 4 * VALUE + HEAD * VALUE;
    const float *merged_query = floats_of(&other->mla.merged_query) + HEAD * (LATENT + ROPE) * RANK;
    const float *merged_output = floats_of(&other->mla.merged_output) + (159 * 4 + HEAD) * LATENT;
    int wrong = 0;
    for (int l = 0; l < LATENT; l++) {
        double query_sum = 0, output_sum = 0;
        for (int i = 0; i < NOPE; i++) {
            wrong += w_uk[l * NOPE + i] != keys[i * LATENT + l];
            query_sum += keys[i * LATENT + l] * query[i * RANK + 5];
        }
        for (int i = 0; i < VALUE; i++) {
            wrong += w_uv[i * LATENT + l] != values[i * LATENT + l];
            output_sum += output[i] * values[i * LATENT + l];
        }
        wrong += !near(merged_query[l * RANK + 5], query_sum) + !near(merged_output[l], output_sum);
    }
    for (int i = 0; i < ROPE * RANK; i++) {
        wrong += merged_query[LATENT * RANK + i] != query[NOPE * RANK + i];
    }
    cr_assert_eq(wrong, 0);
    model_close(&split);
    model_close(&merged);
}

Test(weights, absorbed_and_merged_weights_follow_from_kv_b) {
    assert_derived_weights();
}

Test(weights, the_mtp_layer_brings_its_own_tables_or_is_absent) {
    const char *path = scratch_model("", (GeneratedModel){.mtp_tables = true});
    Model model = load_whole_model(device, path, (ModelOptions){.layers = 1});
    assert_rows(&model.mtp.embedding, 0, 200, "model.layers.2.embed_tokens.weight", 160);
    assert_rows(&model.mtp.head, 0, 200, "model.layers.2.shared_head.head.weight", 160);
    model_close(&model);

    model = load_whole_model(device, scratch_model("", (GeneratedModel){.omit = "layers.2."}),
                             (ModelOptions){0});
    cr_assert(!model.config.has_mtp && model_bytes(&model, MODEL_MTP) == 0);
    model_close(&model);
}

Test(weights, a_tied_head_takes_no_memory) {
    const char *path = scratch_model("\"tie_word_embeddings\": true", (GeneratedModel){0});
    Model model = load_whole_model(device, path, (ModelOptions){0});
    assert_rows(&model.head, 0, 200, "model.embed_tokens.weight", 160);
    cr_assert_eq(model.ends_pool.bytes, (200 + 1) * 160 * sizeof(float));
    model_close(&model);
}

Test(weights, a_file_that_changes_fails_the_load_and_keeps_earlier_parts) {
    const char *path = scratch_model("", (GeneratedModel){0});
    Model model;
    Error err = {0};
    assert_ok(model_open(&model, device, path, &(ModelOptions){0}, &err), err);
    assert_ok(model_load(&model, MODEL_ENDS, &err), err);
    cr_assert_eq(truncate(keep_until_exit(path_join(path, "model.safetensors")), 100000), 0);
    cr_assert_not(model_load(&model, ALL_PARTS, &err));
    assert_contains(err.message, "changed while it was in use");
    cr_assert_eq(model_loaded_bytes(&model, ALL_PARTS), model_bytes(&model, MODEL_ENDS));
    cr_assert_eq(model.layers_pool.bytes, 0);
    model_close(&model);
}

static void assert_synthetic_weights(void) {
    json_t *config = small_config("\"num_nextn_predict_layers\": 0, \"quantization_config\":"
                                  "{\"quant_method\": \"fp8\", \"weight_block_size\": [128, 128]}");
    const char *path = scratch_write("shape.json", keep_until_exit(json_dumps(config, 0)));
    json_decref(config);
    ModelOptions options = {.weights = WEIGHTS_SYNTHETIC};
    Model model = load_whole_model(device, path, options);
    Model again = load_whole_model(device, path, options);
    const Weight *weight = &model.layers[1].experts.gate_up;
    cr_assert_eq(weight->type, kept_type(DTYPE_FP8));
    const float *values = floats_of(weight), *same = floats_of(&again.layers[1].experts.gate_up);
    const float *other = floats_of(&model.mtp.layer.experts.gate_up); // a made-up layer
    double squares = 0;
    int changed = 0, shared = 0, count = weight->rows * weight->columns;
    for (int i = 0; i < count; i++) {
        squares += values[i] * values[i];
        changed += values[i] != same[i];
        shared += values[i] == other[i];
    }
    cr_assert(changed == 0 && shared < count / 10);
    cr_assert(fabs(squares / weight->rows - 1) < 0.02, "a product keeps its input's size");
    model_close(&model);
    model_close(&again);
}

Test(weights, synthetic_ones_are_seeded_and_scaled) {
    assert_synthetic_weights();
}

Test(device_weights, hold_the_same_values_gpu) {
    Error err = {0};
    need_gpu();
    for (DType type = DTYPE_FP32; type <= DTYPE_BF16; type++) {
        assert_ok(device_open(&device, DEVICE_CUDA, 0, type, &err), err);
        assert_every_type_and_share();
        assert_derived_weights();
        assert_synthetic_weights();
        close_device();
    }
}
