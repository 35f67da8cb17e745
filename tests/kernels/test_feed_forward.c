#include "tests/support/rig.h"

TestSuite(feed_forward, .timeout = 120);

enum { MOST_EXPERTS = 384 };

typedef struct {
    const char *name;
    int hidden, shared_width, expert_width;
    Routing routing;
    bool bias, tied; // tied: every logit is 0
} Layer;

static const Layer layers[] = {
    {.name = "dense", .hidden = 256, .shared_width = 384},
    {.name = "dense, odd", .hidden = 13, .shared_width = 21},
    {"odd", 13, 9, 7, {5, 2, 1, 1, SCORE_SOFTMAX, GROUP_BY_BEST, true, 1}, false, false},
    {"V2-Lite", 256, 256, 128, {16, 6, 1, 1, SCORE_SOFTMAX, GROUP_BY_BEST, false, 1}, false, false},
    {"V2", 64, 0, 32, {160, 6, 8, 3, SCORE_SOFTMAX, GROUP_BY_BEST, false, 16}, false, false},
    {"V3", 128, 32, 32, {256, 8, 8, 4, SCORE_SIGMOID, GROUP_BY_BEST_TWO, true, 2.5f}, true, false},
    {"Kimi", 32, 16, 16, {384, 8, 1, 1, SCORE_SIGMOID, GROUP_BY_BEST_TWO, true, 2.8f}, true, false},
    {"wide", 512, 256, 256, {6, 2, 3, 2, SCORE_SOFTMAX, GROUP_BY_BEST, true, 1}, false, false},
    {"ties", 128, 0, 128, {8, 3, 4, 2, SCORE_SIGMOID, GROUP_BY_BEST_TWO, true, 1}, false, true},
};

typedef struct {
    TestWeight gate_up, down;
} TestMlp;

typedef struct {
    const Layer *layer;
    TestMlp shared, experts;
    TestWeight router;
    Array bias;
} Weights;

static TestMlp random_mlp(Rig *rig, DType type, int count, int hidden, int width) {
    if (width == 0) return (TestMlp){0};
    TestWeight gate_up = rig_weight(rig, type, count * 2 * width, hidden);
    return (TestMlp){gate_up, rig_weight(rig, type, count * hidden, width)};
}

static Weights random_weights(Rig *rig, const Layer *layer, DType type) {
    int experts = layer->routing.experts;
    Weights weights = {layer,
                       .shared = random_mlp(rig, type, 1, layer->hidden, layer->shared_width)};
    if (experts == 0) return weights;
    weights.experts = random_mlp(rig, type, experts, layer->hidden, layer->expert_width);
    weights.router = rig_weight(rig, layer->bias ? DTYPE_FP32 : rig->type, experts, layer->hidden);
    if (layer->bias) {
        // Below every score, so that masking a group with 0 would favour it.
        weights.bias = rig_random(rig, DTYPE_FP32, 1, experts, 0.1);
        for (int i = 0; i < experts; i++) weights.bias.values[i] -= 1;
        array_store(rig, &weights.bias);
    }
    if (layer->tied) {
        memset(weights.router.array.values, 0, sizeof(double) * experts * layer->hidden);
        array_store(rig, &weights.router.array);
    }
    return weights;
}

static void add_mlp(double *output, const TestMlp *mlp, int index, double weight,
                    const double *input) {
    int width = mlp->down.weight.columns, hidden = mlp->gate_up.weight.columns;
    double *inner = NEW(double, 2 * width + hidden), *result = inner + 2 * width;
    index %= (int)mlp->down.array.rows / hidden; // see repeat_weight
    reference_product(inner, &mlp->gate_up, index * 2 * width, 2 * width, input);
    for (int i = 0; i < width; i++) inner[i] = inner[i] / (1 + exp(-inner[i])) * inner[width + i];
    reference_product(result, &mlp->down, index * hidden, hidden, inner);
    for (int i = 0; i < hidden; i++) output[i] += weight * result[i];
    free(inner);
}

// How many values come before this one: the larger ones, and the equal ones of lower index.
static int rank_of(const double *values, int count, int index) {
    int rank = 0;
    for (int i = 0; i < count; i++) {
        rank += values[i] > values[index] || (values[i] == values[index] && i < index);
    }
    return rank;
}

static void drop_worse_groups(double *merits, const Routing *routing) {
    int size = routing->experts / routing->groups;
    int counted = routing->group_score == GROUP_BY_BEST_TWO ? 2 : 1;
    double groups[MOST_EXPERTS] = {0};
    for (int i = 0; i < routing->experts; i++) {
        if (rank_of(merits + i - i % size, size, i % size) < counted) groups[i / size] += merits[i];
    }
    for (int i = 0; i < routing->experts; i++) {
        if (rank_of(groups, routing->groups, i / size) >= routing->top_groups)
            merits[i] = -INFINITY;
    }
}

static void add_experts(double *output, const Weights *weights, const double *input,
                        bool *touched) {
    const Routing *routing = &weights->layer->routing;
    int count = routing->experts;
    double scores[MOST_EXPERTS], merits[MOST_EXPERTS] = {0}, total = 0, chosen_total = 0;
    reference_product(scores, &weights->router, 0, count, input);
    for (int i = 0; i < count; i++) total += exp(scores[i]);
    for (int i = 0; i < count; i++) {
        scores[i] = exp(scores[i]) / (routing->score == SCORE_SOFTMAX ? total : 1 + exp(scores[i]));
        merits[i] = scores[i] + (weights->bias.values ? weights->bias.values[i] : 0);
    }
    if (routing->groups > 1) drop_worse_groups(merits, routing);
    bool chosen[MOST_EXPERTS];
    for (int i = 0; i < count; i++) {
        chosen[i] = rank_of(merits, count, i) < routing->top_k;
        touched[i] |= chosen[i];
        chosen_total += chosen[i] * scores[i];
    }
    for (int i = 0; i < count; i++) {
        double weight = scores[i] / (routing->normalize ? chosen_total : 1) * routing->scale;
        if (chosen[i]) add_mlp(output, &weights->experts, i, weight, input);
    }
}

static void reserve_for(Rig *rig, const Layer *layer, int rows) {
    device_release_scratch(rig->device);
    device_reserve_scratch(rig->device, &(DeviceLimits){.rows = rows,
                                                        .hidden = layer->hidden,
                                                        .mlp_width = layer->shared_width,
                                                        .experts = layer->routing.experts,
                                                        .top_k = layer->routing.top_k,
                                                        .expert_width = layer->expert_width});
}

static FeedForwardArgs arguments_of(Rig *rig, const Weights *weights, const Array *input,
                                    const Array *output, int32_t live) {
    return (FeedForwardArgs){
        .input = array_view(input, 0),
        .output = array_view(output, 0),
        .shared = {weights->shared.gate_up.weight, weights->shared.down.weight},
        .experts = {weights->experts.gate_up.weight, weights->experts.down.weight},
        .router = weights->router.weight,
        .router_bias = weights->bias.data,
        .routing = weights->layer->routing,
        .live_rows = rig_upload(rig, &live, sizeof live),
        .rows = (int)input->rows,
    };
}

// Fillers hold NaN, which must reach no live row and touch no expert.
static void check_rows(Rig *rig, const Weights *weights, int32_t live, int fillers) {
    const Layer *layer = weights->layer;
    int hidden = layer->hidden, rows = live + fillers;
    Array input = rig_random(rig, rig->type, rows, hidden, 1);
    for (int i = live * hidden; i < rows * hidden; i++) input.values[i] = NAN;
    array_store(rig, &input);
    Array output = rig_poisoned(rig, rig->type, rows, hidden + 8);
    int32_t expected_count = 100;
    FeedForwardArgs args = arguments_of(rig, weights, &input, &output, live);
    args.experts_touched = rig_upload(rig, &expected_count, sizeof expected_count);
    reserve_for(rig, layer, rows);
    op_feed_forward(rig->device, &args);
    const double *first_result = array_load(rig, &output);
    op_feed_forward(rig->device, &args);
    cr_expect_arr_eq(array_load(rig, &output), first_result, live * output.width * sizeof(double),
                     "%s: %s: two runs differ", rig_name(rig), layer->name);

    bool touched[MOST_EXPERTS] = {0};
    for (int row = 0; row < live; row++) {
        double *sum = memset(array_row(&output, row), 0, hidden * sizeof *sum);
        if (layer->shared_width) add_mlp(sum, &weights->shared, 0, 1, array_row(&input, row));
        if (layer->routing.experts) add_experts(sum, weights, array_row(&input, row), touched);
    }
    output.rows = live;
    // The slightest error in a hidden value can round it to the next FP8 code, up to 1/8 away.
    // Among few values, that one may carry the row.
    double tolerance = 2 * tolerance_of(rig->type);
    if (args.shared.down.fp8_inputs) tolerance = rig->type == DTYPE_BF16 ? 0.08 : 0.01;
    if (args.shared.down.fp8_inputs && rig->type == DTYPE_BF16 && hidden < 32) tolerance = 0.14;
    expect_array(rig, &output, tolerance, "%s, %d rows, weight type %d", layer->name, live,
                 max_int(args.shared.down.type, args.experts.down.type));
    for (int i = 0; i < MOST_EXPERTS; i++) expected_count += 2 * touched[i];
    const int32_t *count = rig_download(rig, args.experts_touched, sizeof *count);
    cr_expect_eq(*count, expected_count, "%s: %s, %d rows: counted %d experts, not %d",
                 rig_name(rig), layer->name, live, *count, expected_count);
}

static void round_inputs(Weights *weights, bool fp8_inputs) {
    weights->shared.gate_up.weight.fp8_inputs = weights->shared.down.weight.fp8_inputs = fp8_inputs;
    weights->experts.gate_up.weight.fp8_inputs = weights->experts.down.weight.fp8_inputs =
        fp8_inputs;
}

static void check_layers(Rig *rig, DType type, bool fp8_inputs) {
    for (const Layer *layer = layers; layer < layers + COUNT_OF(layers); layer++) {
        Weights weights = random_weights(rig, layer, type);
        round_inputs(&weights, fp8_inputs);
        check_rows(rig, &weights, 1, 0);
        check_rows(rig, &weights, 5, 3);
        check_rows(rig, &weights, 40, 8);
        check_rows(rig, &weights, 270, 30);
    }
}

TestOnEveryDevice(feed_forward, every_router_matches_float64) {
    check_layers(rig, rig->type, false);
}

TestOnEveryDevice(feed_forward, fp8_weights_match_float64) {
    if (rig_takes_weights(rig, DTYPE_FP8)) check_layers(rig, DTYPE_FP8, false);
}

TestOnEveryDevice(feed_forward, int4_weights_match_float64) {
    if (rig_takes_weights(rig, DTYPE_INT4)) check_layers(rig, DTYPE_INT4, false);
}

TestOnEveryDevice(feed_forward, fp8_inputs_match_float64) {
    check_layers(rig, rig_takes_weights(rig, DTYPE_FP8) ? DTYPE_FP8 : rig->type, true);
}

static const void *upload_copies(Rig *rig, const void *data, size_t bytes, int copies) {
    const void *one = rig_download(rig, data, bytes);
    char *all = NEW(char, bytes *copies);
    for (int i = 0; i < copies; i++) memcpy(all + i * bytes, one, bytes);
    const void *uploaded = rig_upload(rig, all, bytes * copies);
    free(all);
    return uploaded;
}

// Stacks copies of a quantised weight on the device, while the host keeps one.
static void repeat_weight(Rig *rig, Weight *weight, int copies) {
    size_t scale_bytes = dtype_bytes(weight->scale_type, weight_scale_count(weight));
    weight->data =
        upload_copies(rig, weight->data, weight->rows * weight_row_bytes(weight), copies);
    weight->scales = upload_copies(rig, weight->scales, scale_bytes, copies);
    weight->rows *= copies;
}

// Enough weights for Hopper's kernel to put two blocks on each multiprocessor.
Test(feed_forward, experts_of_production_size_match_float64_gpu) {
    enum { DISTINCT = 3, WIDTH = 512 };
    const Routing routing = {MOST_EXPERTS, 8, 1, 1, SCORE_SOFTMAX, GROUP_BY_BEST, true, 1};
    const Layer layer = {"production size", WIDTH, WIDTH, WIDTH, routing, false, false};
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (DType type = DTYPE_FP8; type <= DTYPE_INT4; type++) {
        Weights weights = {&layer, random_mlp(&rig, type, 1, WIDTH, WIDTH),
                           random_mlp(&rig, type, DISTINCT, WIDTH, WIDTH),
                           .router = rig_weight(&rig, rig.type, MOST_EXPERTS, WIDTH)};
        repeat_weight(&rig, &weights.experts.gate_up.weight, MOST_EXPERTS / DISTINCT);
        repeat_weight(&rig, &weights.experts.down.weight, MOST_EXPERTS / DISTINCT);
        for (int fp8_inputs = 0; fp8_inputs <= (type == DTYPE_FP8); fp8_inputs++) {
            round_inputs(&weights, fp8_inputs);
            check_rows(&rig, &weights, 290, 10);
        }
    }
    rig_close(&rig);
}

// Too few whole tiles for the card, so Hopper's kernel cuts narrower ones.
Test(feed_forward, a_dense_layer_of_few_long_tiles_matches_float64_gpu) {
    const Layer layer = {.name = "few long tiles", .hidden = 3200, .shared_width = 4360};
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    const DType types[] = {DTYPE_BF16, DTYPE_FP8};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        Weights weights = random_weights(&rig, &layer, types[i]);
        check_rows(&rig, &weights, 11, 1);
    }
    rig_close(&rig);
}

// The experts' inputs alone exceed the 64 MiB that the CPU gives one batch of rows.
Test(feed_forward, a_long_pass_is_taken_in_batches_cpu) {
    const Layer layer = {"long", 512,  2, 2, {9, 8, 1, 1, SCORE_SOFTMAX, GROUP_BY_BEST, true, 1},
                         false,  false};
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    Weights weights = random_weights(&rig, &layer, DTYPE_FP16);
    check_rows(&rig, &weights, 4201, 2);
    rig_close(&rig);
}

// A GPU lets one kernel start while the last still runs, and each layer reuses the same scratch.
static double *run_stack(Rig *rig, const Weights *weights, const Array *input, bool waits) {
    enum { DEPTH = 12 };
    int32_t rows = (int32_t)input->rows;
    int hidden = weights->layer->hidden;
    Array state = rig_poisoned(rig, rig->type, rows, hidden);
    Array normed = rig_poisoned(rig, rig->type, rows, hidden);
    Array residual = rig_poisoned(rig, rig->type, rows, hidden);
    memset(residual.values, 0, sizeof(double) * rows * hidden);
    array_store(rig, &residual);
    Array gain = rig_poisoned(rig, DTYPE_FP32, 1, hidden);
    for (int i = 0; i < hidden; i++) gain.values[i] = 1;
    array_store(rig, &gain);
    FeedForwardArgs args = arguments_of(rig, weights, &normed, &state, rows);
    for (int depth = 0; depth < DEPTH; depth++) {
        NormArgs norm = {.input = array_view(depth ? &state : input, 0),
                         .output = args.input,
                         .gain = gain.data,
                         .rows = rows,
                         .width = hidden};
        if (!args.next_norm.rows) op_norm(rig->device, &norm);
        if (waits) rig_wait(rig);
        norm.residual = array_view(&residual, 0);
        args.next_norm = depth % 3 ? norm : (NormArgs){0};
        op_feed_forward(rig->device, &args);
        if (waits) rig_wait(rig);
    }
    return array_load(rig, &normed);
}

TestOnEveryDevice(feed_forward, layers_queued_together_equal_layers_run_one_by_one) {
    const Layer *layer = &layers[3];
    Weights weights = random_weights(rig, layer, rig->type);
    for (int rows = 3; rows <= 192; rows *= 4) {
        reserve_for(rig, layer, rows);
        Array input = rig_random(rig, rig->type, rows, layer->hidden, 1);
        const double *expected = run_stack(rig, &weights, &input, true);
        const double *found = run_stack(rig, &weights, &input, false);
        int differences = 0;
        for (int i = 0; i < rows * layer->hidden; i++) differences += found[i] != expected[i];
        cr_expect_eq(differences, 0, "%s: %d rows", rig_name(rig), rows);
    }
}

static void check_next_norm(Rig *rig, const Weights *weights, int rows) {
    int hidden = weights->layer->hidden;
    Array input = rig_random(rig, rig->type, rows, hidden, 1),
          gain = rig_random(rig, DTYPE_FP32, 1, hidden, 1);
    Array residual = rig_random(rig, rig->type, rows, hidden, 1),
          update = rig_poisoned(rig, rig->type, rows, hidden);
    FeedForwardArgs args = arguments_of(rig, weights, &input, &update, rows);
    reserve_for(rig, weights->layer, rows);
    op_feed_forward(rig->device, &args);
    const double *added = array_load(rig, &update);
    args.next_norm = (NormArgs){.input = args.output,
                                .residual = array_view(&residual, 0),
                                .output = args.input,
                                .gain = gain.data,
                                .rows = rows,
                                .width = hidden};
    op_feed_forward(rig->device, &args);
    for (int row = 0; row < rows; row++) {
        double *sum = array_row(&residual, row), squares = 0;
        for (int i = 0; i < hidden; i++)
            sum[i] += added[row * hidden + i], squares += sum[i] * sum[i];
        for (int i = 0; i < hidden; i++)
            array_row(&input, row)[i] = sum[i] / sqrt(squares / hidden) * gain.values[i];
    }
    expect_array(rig, &residual, tolerance_of(rig->type), "%s, %d rows: the sum",
                 weights->layer->name, rows);
    expect_array(rig, &input, tolerance_of(rig->type), "%s, %d rows: its norm",
                 weights->layer->name, rows);
}

TestOnEveryDevice(feed_forward, the_next_norm_takes_the_output) {
    const Layer broad = {"broad", 8448, 16, 16, {4, 2, 1, 1, SCORE_SOFTMAX, GROUP_BY_BEST, true, 1},
                         false,   false};
    const Layer *chosen[] = {&layers[0], &layers[2], &layers[4], &layers[5], &broad};
    for (size_t i = 0; i < COUNT_OF(chosen); i++) {
        Weights weights = random_weights(rig, chosen[i], rig->type);
        check_next_norm(rig, &weights, 3);
        check_next_norm(rig, &weights, 270);
    }
}
