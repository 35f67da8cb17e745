#include "tests/support/rig.h"

TestSuite(products, .timeout = 120);

static const DType weight_types[] = {DTYPE_FP32, DTYPE_BF16, DTYPE_FP16, DTYPE_FP8, DTYPE_INT4};

typedef struct {
    int rows, outputs, inputs;
} Size;

static void check_matmul(Rig *rig, Size size, TestWeight weight, double input_size) {
    DType weight_type = weight.weight.type;
    device_reserve_scratch(
        rig->device,
        &(DeviceLimits){.rows = size.rows, .hidden = size.inputs, .vocabulary = size.outputs});
    Array input = rig_random(rig, rig->type, size.rows, size.inputs + 8, input_size);
    double *product = HOST_NEW(double, (size_t)size.rows *size.outputs);
    for (int row = 0; row < size.rows; row++) {
        reference_product(product + row * size.outputs, &weight, 0, size.outputs,
                          array_row(&input, row));
    }
    for (int form = 0; form < 3; form++) {
        bool fp32_output = form == 1, accumulate = form == 2;
        Array output = rig_random(rig, fp32_output ? DTYPE_FP32 : rig->type, size.rows,
                                  size.outputs + 8, accumulate ? input_size : NAN);
        op_matmul(rig->device, &(MatmulArgs){.input = array_view(&input, 0),
                                             .output = array_view(&output, 0),
                                             .weight = weight.weight,
                                             .rows = size.rows,
                                             .fp32_output = fp32_output,
                                             .accumulate = accumulate});
        for (int i = 0; i < size.rows * size.outputs; i++) {
            double *value = array_row(&output, i / size.outputs) + i % size.outputs;
            *value = product[i] + (accumulate ? *value : 0);
        }
        // A GPU may round scaled weights to bf16.
        expect_array(rig, &output,
                     tolerance_of(weight.weight.scales || weight.weight.fp8_inputs ? rig->type
                                                                                   : output.type),
                     "%d x %d x %d, weight type %d, form %d", size.rows, size.outputs, size.inputs,
                     weight_type, form);
    }
}

// The later ones have split tiles, several tiles for a block, and each width of tile.
static const Size matmul_sizes[] = {
    {1, 37, 13},     {3, 130, 200},   {1, 576, 2048}, {4, 264, 1536},  {9, 1000, 256},
    {16, 128, 640},  {33, 200, 1152}, {64, 256, 512}, {128, 136, 384}, {530, 140, 128},
    {530, 1030, 64}, {20, 300, 4096}, {70, 960, 576}, {17, 20000, 96}, {150, 200, 1024}};
#define EACH_SIZE(size)                                                                            \
    for (const Size *(size) = matmul_sizes; (size) < matmul_sizes + COUNT_OF(matmul_sizes);        \
         (size)++)

TestOnEveryDevice(products, matmul_matches_float64) {
    EACH_SIZE(size) {
        for (size_t i = 0; i < COUNT_OF(weight_types); i++) {
            if (!rig_takes_weights(rig, weight_types[i])) continue;
            check_matmul(rig, *size, rig_weight(rig, weight_types[i], size->outputs, size->inputs),
                         1);
        }
    }
}

// Too few whole tiles for the card, so Hopper's kernel cuts narrower ones.
Test(products, few_long_tiles_match_float64_gpu) {
    const Size size = {12, 8712, 3200};
    const DType types[] = {DTYPE_BF16, DTYPE_FP8};
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        TestWeight weight = rig_weight(&rig, types[i], size.outputs, size.inputs);
        check_matmul(&rig, size, weight, 1);
        weight.weight.fp8_inputs = true;
        check_matmul(&rig, size, weight, 1);
    }
    const Size int4_size = {9, 8712, 6400};
    check_matmul(&rig, int4_size, rig_weight(&rig, DTYPE_INT4, int4_size.outputs, int4_size.inputs),
                 1);
    rig_close(&rig);
}

// Unrounded inputs would be wrong by about 0.026, well above the tolerance.
TestOnEveryDevice(products, fp8_inputs_are_rounded_by_groups) {
    DType type = rig_takes_weights(rig, DTYPE_FP8) ? DTYPE_FP8 : rig->type;
    EACH_SIZE(size) {
        TestWeight weight = rig_weight(rig, type, size->outputs, size->inputs);
        weight.weight.fp8_inputs = true;
        weight.weight.power_of_two_inputs = (size - matmul_sizes) % 3 == 0;
        check_matmul(rig, *size, weight, 1);
    }
}

// A GPU expands quantised weights to tiny numbers, and makes up for it afterwards.
TestOnEveryDevice(products, small_and_large_inputs_keep_their_precision) {
    const Size size = {20, 1000, 1024};
    for (DType type = DTYPE_FP8; type <= DTYPE_INT4 && rig_takes_weights(rig, type); type++) {
        TestWeight weight = rig_weight(rig, type, size.outputs, size.inputs);
        check_matmul(rig, size, weight, 1e-7);
        check_matmul(rig, size, weight, 1e7);
    }
}

TestOnEveryDevice(products, each_head_takes_its_own_weights) {
    enum { HEADS = 5, GAP = 64 };
    const Size sizes[] = {{2, 21, 5},    {1, 512, 128}, {4, 128, 512},
                          {19, 512, 16}, {40, 16, 512}, {130, 512, 192}};
    for (const Size *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
        TestWeight weight =
            rig_weight(rig, rig->gpu ? rig->type : DTYPE_BF16, HEADS * size->outputs, size->inputs);
        int64_t rows = (int64_t)size->rows * HEADS, in = size->inputs + GAP,
                out = size->outputs + GAP;
        Array input = rig_random(rig, rig->type, rows, in, 1);
        Array output = rig_poisoned(rig, rig->type, rows, out);
        op_head_matmul(rig->device, &(HeadMatmulArgs){.input = {input.data, HEADS * in, in},
                                                      .output = {output.data, HEADS * out, out},
                                                      .weight = weight.weight,
                                                      .rows = size->rows,
                                                      .heads = HEADS});
        for (int i = 0; i < rows; i++) {
            reference_product(array_row(&output, i), &weight, i % HEADS * size->outputs,
                              size->outputs, array_row(&input, i));
        }
        expect_array(rig, &output, tolerance_of(rig->type), "%d x %d x %d", size->rows,
                     size->outputs, size->inputs);
    }
}

// A GPU's norm may round its output for the product that follows.
TestOnEveryDevice(products, a_norm_rounds_as_the_product_would) {
    enum { PLAIN, ANNOUNCED, OTHER_SCALES, OVERWRITTEN, WAYS };
    const Size sizes[] = {{1, 256, 7168}, {40, 136, 384}, {300, 128, 1536}, {5, 64, 576}};
    DType type = rig_takes_weights(rig, DTYPE_FP8) ? DTYPE_FP8 : rig->type;
    for (const Size *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
        int rows = size->rows, width = size->inputs;
        device_reserve_scratch(
            rig->device,
            &(DeviceLimits){.rows = rows, .hidden = width, .vocabulary = size->outputs});
        Weight weight = rig_weight(rig, type, size->outputs, width).weight;
        weight.fp8_inputs = true;
        weight.power_of_two_inputs = rows % 2;
        Array input = rig_random(rig, rig->type, rows, width, 1),
              other = rig_random(rig, rig->type, rows, width, 1);
        Array gain = rig_random(rig, DTYPE_FP32, 1, width, 1),
              normed = rig_poisoned(rig, rig->type, rows, width + 8);
        const double *expected = NULL;
        for (int way = PLAIN; way < WAYS; way++) {
            Array output = rig_poisoned(rig, rig->type, rows, size->outputs);
            NormArgs norm = {.input = array_view(way == OVERWRITTEN ? &other : &input, 0),
                             .output = array_view(&normed, 0),
                             .gain = gain.data,
                             .rows = rows,
                             .width = width,
                             .fp8_inputs = way != PLAIN,
                             .power_of_two_inputs =
                                 weight.power_of_two_inputs != (way == OTHER_SCALES)};
            op_norm(rig->device, &norm);
            norm.input = array_view(&input, 0);
            norm.fp8_inputs = false;
            if (way == OVERWRITTEN) op_norm(rig->device, &norm);
            op_matmul(rig->device, &(MatmulArgs){.input = norm.output,
                                                 .output = array_view(&output, 0),
                                                 .weight = weight,
                                                 .rows = rows});
            const double *found = array_load(rig, &output);
            if (way == PLAIN) expected = found;
            int differences = 0;
            for (int i = 0; i < rows * size->outputs; i++) differences += found[i] != expected[i];
            cr_expect_eq(differences, 0, "%s: %d x %d, way %d", rig_name(rig), rows, width, way);
        }
    }
}
