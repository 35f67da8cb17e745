#include "base/file.h"
#include "kernels/convert.h"
#include "sim/model/families/placement.h"
#include "sim/model/footprint.h"
#include "tests/support/jobs.h"
#include "tests/support/models.h"

#define KIMI "experiments/shapes/kimi-k2.5.json"
#define INT4(weights, more)                                                                        \
    "{\"quant_method\": \"compressed-tensors\", \"format\": \"pack-quantized\"," more              \
    "\"config_groups\": {\"group_0\": {\"targets\": [\"Linear\"], \"weights\": {" weights "}}}}"
#define GROUPS_OF_32 "\"num_bits\": 4, \"group_size\": 32"

static const DeviceInfo gpu = {.kind = DEVICE_CUDA, .dtype = DTYPE_BF16};

// The CPU's memory is the host's.
static const float *values_of(const Weight *weight) {
    float *values = keep_until_exit(NEW(float, (size_t)weight->rows * weight->columns));
    weight_rows_to_floats(values, weight, 0, weight->rows);
    return values;
}

// tests/data/int4/generate.py wrote both sides. A rank keeps the first columns.
Test(quantization, int4_stays_packed_and_holds_what_compressed_tensors_unpacks) {
    const struct {
        const char *scope;
        int group, columns, kept;
    } cases[] = {{"kimi.", 32, 128, 128},         {"kimi.", 32, 128, 48},
                 {"wide_groups.", 128, 256, 256}, {"wide_groups.", 128, 256, 160},
                 {"by_row.", 1 << 30, 70, 70},    {"by_row.", 1 << 30, 70, 35}};
    Error err = {0};
    Pool pool = {0};
    ModelConfig config = {0};
    assert_ok(device_open(&pool.device, DEVICE_CPU, 0, DTYPE_FP32, &err), err);
    Loader loader = {.config = &config, .device = device_info(pool.device), .pool = &pool};
    assert_ok(checkpoint_open(&loader.checkpoint, "tests/data/int4", &err), err);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        config.quantization.group_size = cases[i].group;
        Matrix matrix = linear_matrix(cases[i].scope, "weight", 6, cases[i].columns);
        matrix.kept_columns = cases[i].kept;
        Weight packed = loader_place(&loader, &matrix);
        matrix.role = ROLE_PLAIN;
        Weight widened = loader_place(&loader, &matrix);
        matrix.parts[0].name = "expected";
        Weight expected = loader_place(&loader, &matrix);
        assert_ok(loader_finish(&loader, &err), err);
        cr_assert(packed.type == DTYPE_INT4 && widened.type == DTYPE_FP32);
        size_t bytes = sizeof(float) * 6 * cases[i].kept;
        cr_assert_arr_eq(values_of(&packed), expected.data, bytes, "case %zu", i);
        cr_assert_arr_eq(widened.data, expected.data, bytes, "case %zu", i);
    }
    config.quantization.group_size = 64;
    Matrix wrong = linear_matrix("kimi.", "weight", 6, 128);
    loader_place(&loader, &wrong);
    assert_contains(loader.failure.message, "kimi.weight_scale: has the shape [6, 4]");
    checkpoint_close(loader.checkpoint);
    pool_release(&pool);
    device_close(pool.device);
}

// The small config, with a section of its own or else hf_quant_config.json beside it.
static const char *config_with(const char *section, const char *beside) {
    char *changes = keep_until_exit(string_format("\"quantization_config\": %s", section));
    json_t *config = small_config(changes);
    const char *path = scratch_write("config.json", keep_until_exit(json_dumps(config, 0)));
    json_decref(config);
    if (beside) scratch_write("hf_quant_config.json", beside);
    return path;
}

static Footprint measured(const char *path) {
    Footprint footprint;
    Error err = {0};
    assert_ok(footprint_of(&footprint, path, (ModelOptions){0}, &gpu, &err), err);
    return footprint;
}

Test(quantization, kimi_has_int4_routed_experts_alone) {
    Footprint kimi = measured(KIMI);
    int64_t experts = 60LL * 384 * 3 * 7168 * 2048, rest = kimi.parameters.total - experts;
    double expected = experts * 4.5 / 8 + rest * 2.0;
    cr_assert(fabs(kimi.weight_bytes / expected - 1) < 0.003, "%zu",
              kimi.weight_bytes); // kv_b twice
}

Test(quantization, synthetic_int4_weights_keep_a_products_size) {
    const char *path = config_with(INT4(GROUPS_OF_32, "\"ignore\": [\"re:.*self_attn.*\"],"), NULL);
    Stage *stage = stage_open(DEVICE_CPU, path, (ModelOptions){.weights = WEIGHTS_SYNTHETIC});
    Error err = {0};
    assert_ok(model_load(&stage->model, MODEL_LAYERS, &err), err);
    const LayerWeights *layer = &stage->model.layers[1];
    const Weight *weight = &layer->experts.gate_up;
    cr_assert(weight->type == DTYPE_INT4 && layer->mla.output.type == DTYPE_BF16);
    const float *values = values_of(weight);
    double squares = 0;
    for (int i = 0; i < weight->rows * weight->columns; i++) squares += values[i] * values[i];
    cr_assert(fabs(squares / weight->rows - 1) < 0.02, "%g", squares / weight->rows);
}

// Each leaves out the attention and the MTP layer, in its own way.
Test(quantization, fp4_is_measured_and_refused_by_name) {
#define LEFT_OUT "[\"model.layers.0.self_attn\", \"*.1.self_attn.*\", \"model.layers.2*\"]"
    const struct {
        const char *section, *beside, *name;
        double bits;
    } cases[] = {
        {"{\"quant_method\": \"modelopt\", \"quant_algo\": \"NVFP4\", \"ignore\": " LEFT_OUT "}",
         NULL, "NVFP4", 4.5},
        {"{\"quant_method\": \"mxfp4\", \"modules_to_not_convert\": " LEFT_OUT "}", NULL, "MXFP4",
         4.25},
        {"{\"quant_method\": \"quark\", \"exclude\": " LEFT_OUT ", \"global_quant_config\":"
         "{\"weight\": {\"dtype\": \"fp4\", \"group_size\": 32}}}",
         NULL, "MXFP4", 4.25},
        {INT4("\"type\": \"float\", \"num_bits\": 4, \"group_size\": 16",
              "\"ignore\": [\"re:.*(self_attn|layers\\\\.2)\"],"),
         NULL, "NVFP4", 4.5},
        {"null",
         "{\"quantization\": {\"quant_algo\": \"NVFP4\", \"exclude_modules\": " LEFT_OUT "}}",
         "NVFP4", 4.5},
    };
    double plain = (double)measured(config_with("null", NULL)).weight_bytes;
    double quantised = 3 * 160 * (320 + (4 + 1) * 160); // the dense MLP, and five experts
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *path = config_with(cases[i].section, cases[i].beside);
        cr_assert_eq(measured(path).weight_bytes, plain - quantised * (16 - cases[i].bits) / 8,
                     "case %zu", i);
        Model model;
        Error err = {0};
        cr_assert_not(
            model_open(&model, NULL, path, &(ModelOptions){.weights = WEIGHTS_SYNTHETIC}, &err));
        assert_contains(err.message, cases[i].name);
    }
}

Test(quantization, other_schemes_are_refused_by_key) {
    const char *const cases[][2] = {
        {INT4("\"num_bits\": 8", ""), "num_bits 8 is not supported"},
        {INT4("\"num_bits\": 4, \"group_size\": 48", ""), "group_size must be a multiple of 32"},
        {INT4(GROUPS_OF_32 ", \"symmetric\": false", ""), "symmetric must be true"},
        {INT4(GROUPS_OF_32 ", \"actorder\": \"group\"", ""), "actorder \"group\""},
        {INT4(GROUPS_OF_32 ", \"strategy\": \"tensor\"", ""), "strategy \"tensor\""},
        {INT4(GROUPS_OF_32, "\"ignore\": [\"lm_head\", \"re:(\"],"), "ignore entry 2"},
        {INT4(GROUPS_OF_32, "\"ignore\": \"lm_head\","), "ignore must be a list"},
        {"{\"quant_method\": \"compressed-tensors\"}", "config_groups must have one group"},
        {"{\"quant_algo\": \"W4A8_AWQ\"}", "quant_algo \"W4A8_AWQ\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ModelConfig config;
        Error err = {0};
        cr_assert_not(
            config_load(&config, config_with(cases[i][0], NULL), &(ModelOptions){0}, &err));
        assert_contains(err.message, cases[i][1]);
    }
}
