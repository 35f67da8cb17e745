// The tensor-core decode kernels and their planner, against float64.
#include "tests/support/latent.h"

#include <stdio.h>

TestSuite(decode, .timeout = 300);

enum { LATENT = 512, ROPE = 64, WIDTH = LATENT + ROPE, LONGEST_CONTEXT = 128 * 1024 };
static const double MAX_ERROR = 3e-3; // relative L2, over the whole output

typedef struct {
    int heads, page_size;
    int spans, max_rows, max_context; // the first span has these; the others have them or fewer
    bool ragged;
    float sharpness;
} Workload;

static LatentCall make_encoded_call(Rig *rig, Workload work, CacheEncoding encoding) {
    Request *requests = HOST_NEW(Request, work.spans);
    for (int i = 0; i < work.spans; i++) {
        requests[i] = (Request){.rows = work.max_rows, .context = work.max_context};
        if (!work.ragged || i == 0) continue;
        requests[i].rows = rng_between(&rig->rng, 0, work.max_rows);
        requests[i].context =
            rng_between(&rig->rng, max_int(requests[i].rows, 1), work.max_context);
        requests[i].path = i % 7 == 3 ? PATH_PREFILL : PATH_DECODE;
        requests[i].flat = i % 5 == 2;
    }
    MlaShape shape = {.heads = work.heads, .latent = LATENT, .rope = ROPE, .nope = 16, .value = 16};
    PagedBatch batch = paged_batch(rig, requests, work.spans, work.page_size, WIDTH);
    paged_batch_encode(rig, &batch, latent_format(encoding, ROPE), 0);
    return latent_call(rig, batch, shape, work.sharpness);
}

static LatentCall make_call(Rig *rig, Workload work) {
    return make_encoded_call(rig, work, CACHE_PLAIN);
}

static size_t output_bytes(const LatentCall *call) {
    return call->output.rows * LATENT * dtype_size(DTYPE_BF16);
}

static void run(Rig *rig, LatentCall *call) {
    call->output.data = call->args.output =
        rig_poisoned(rig, DTYPE_BF16, call->output.rows, LATENT).data;
    if (call->args.lse) {
        call->lse.data = call->args.lse =
            rig_poisoned(rig, DTYPE_FP32, call->lse.rows, call->lse.width).data;
    }
    op_plan_attention(rig->device, &call->args);
    op_attend_latent(rig->device, &call->args);
}

static double whole_error(Rig *rig, const Array *array) {
    const double *actual = array_load(rig, array), *expected = array->values;
    double error = 0, size = 0;
    for (size_t i = 0; i < array->rows * array->width; i++) {
        if (isnan(expected[i])) continue;
        error += pow(actual[i] - expected[i], 2);
        size += pow(expected[i], 2);
    }
    return sqrt(error / size);
}

// The error of a logarithm is absolute. A row in no decode span must keep its NaN.
static int count_wrong_lses(Rig *rig, const Array *lse) {
    const double *actual = array_load(rig, lse), *expected = lse->values;
    int wrong = 0;
    for (size_t i = 0; i < lse->rows * lse->width; i++) {
        wrong += isnan(expected[i]) ? !isnan(actual[i]) : !(fabs(actual[i] - expected[i]) < 1e-3);
    }
    return wrong;
}

static void expect_results(Rig *rig, const LatentCall *call) {
    const AttendLatentArgs *args = &call->args;
    char name[160];
    snprintf(name, sizeof name, "kernel %d, planner %d, %d heads, %d spans of %d rows, context %d",
             args->kernel, args->planner, args->shape.heads, args->rows.span_count,
             args->rows.decode_query_length, args->rows.max_context);
    expect_array(rig, &call->output, 2 * MAX_ERROR, "%s: output", name);
    cr_expect_leq(whole_error(rig, &call->output), MAX_ERROR, "%s", name);
    if (args->lse) cr_expect_eq(count_wrong_lses(rig, &call->lse), 0, "%s", name);
}

static void check_every_path(Rig *rig, LatentCall *call) {
    latent_reference(call, 0);
    for (DecodeKernel kernel = DECODE_KERNEL_AUTO; kernel <= DECODE_KERNEL_AMPERE; kernel++) {
        for (Planner planner = PLANNER_QUERY_AWARE; planner <= PLANNER_STALE; planner++) {
            call->args.kernel = kernel;
            call->args.planner = planner;
            run(rig, call);
            expect_results(rig, call);
        }
    }
}

// On a tiny card, blocks take their most rows, many tiles and many requests, as in a large call.
static void check_on_a_tiny_card(Rig *rig, LatentCall *call) {
    int *processors = rig_processors(rig), real = *processors;
    *processors = 2;
    call->args.kernel = DECODE_KERNEL_AUTO;
    call->args.planner = PLANNER_QUERY_AWARE;
    run(rig, call);
    expect_results(rig, call);
    *processors = real;
}

static void check_workloads(const Workload *workloads, size_t count) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (size_t i = 0; i < count; i++) {
        LatentCall call = make_call(&rig, workloads[i]);
        check_every_path(&rig, &call);
    }
    rig_close(&rig);
}

Test(decode, any_heads_and_query_lengths_gpu) {
    const Workload workloads[] = {
        {1, 64, 9, MAX_QUERY_LENGTH, 300, true, 2},
        {7, 64, 12, 5, 700, true, 2},
        {20, 64, 10, 4, 900, true, 2},
        {65, 64, 5, 3, 400, true, 2},
        {128, 64, 5, 3, 300, true, 2},
        {128, 64, 2, MAX_QUERY_LENGTH, 150, true, 2},
    };
    check_workloads(workloads, COUNT_OF(workloads));
}

Test(decode, any_page_size_gpu) {
    const Workload workloads[] = {
        {16, 1, 6, 4, 300, true, 2},   {16, 5, 6, 4, 300, true, 2},  {16, 8, 6, 4, 300, true, 2},
        {32, 16, 6, 4, 600, true, 2},  {32, 48, 6, 4, 600, true, 2}, {16, 96, 6, 4, 600, true, 2},
        {16, 256, 6, 4, 900, true, 2},
    };
    check_workloads(workloads, COUNT_OF(workloads));
}

// From no split to one per multiprocessor, which takes every way of combining them.
Test(decode, any_number_of_splits_gpu) {
    const Workload workloads[] = {
        {16, 64, 1, 1, 1, false, 2},    {16, 64, 1, 1, 64, false, 2},
        {16, 64, 1, 1, 1025, false, 2}, {16, 64, 1, 4, 8192, false, 2},
        {16, 64, 12, 4, 700, false, 2}, {16, 64, 20, 4, 380, false, 2},
        {16, 64, 33, 4, 500, false, 2}, {16, 64, 60, 4, 380, false, 2},
        {4, 64, 140, 1, 300, false, 2}, {4, 64, 260, 1, 100, false, 2},
    };
    check_workloads(workloads, COUNT_OF(workloads));
}

// Such calls leave splits idle, to prefetch the weights.
Test(decode, small_calls_that_name_the_next_weights_gpu) {
    const Workload workloads[] = {{20, 64, 1, 4, 4100, false, 2},
                                  {16, 64, 1, 4, 4100, false, 2},
                                  {16, 16, 4, 2, 1500, true, 2}};
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        LatentCall call = make_call(&rig, workloads[i]);
        call.args.next_weights[0] = rig_weight(&rig, DTYPE_BF16, 13, 7).weight;
        call.args.next_weights[1] = rig_weight(&rig, DTYPE_FP8, 600, 1040).weight;
        check_every_path(&rig, &call);
    }
    rig_close(&rig);
}

Test(decode, the_longest_context_gpu) {
    check_workloads(&(Workload){2, 64, 1, 2, LONGEST_CONTEXT, false, 2}, 1);
}

Test(decode, thousands_of_short_spans_gpu) {
    check_workloads(&(Workload){1, 8, 2200, 8, 24, true, 2}, 1);
}

// The largest score rises by more than the softmax lets its reference lag.
Test(decode, sharp_scores_gpu) {
    const Workload workloads[] = {{16, 64, 4, 4, 3000, true, 25}, {2, 64, 132, 2, 400, false, 25}};
    check_workloads(workloads, COUNT_OF(workloads));
}

// The bound of the contexts is what makes a call large enough for such blocks.
Test(decode, blocks_of_80_rows_gpu) {
    const Workload workloads[] = {{20, 64, 5, 4, 1250, true, 2},
                                  {24, 128, 6, 3, 500, true, 25},
                                  {13, 64, 150, 5, 70, true, 2},
                                  {80, 64, 1, 1, 1200, false, 2}};
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        LatentCall call = make_call(&rig, workloads[i]);
        call.args.rows.max_context = LONGEST_CONTEXT;
        check_every_path(&rig, &call);
        check_on_a_tiny_card(&rig, &call);
    }
    rig_close(&rig);
}

static void check_fp8_cache(CacheEncoding encoding) {
    const Workload workloads[] = {
        {16, 64, 1, 1, 1, false, 2},  {16, 5, 7, 1, 900, true, 2},  {7, 16, 150, 4, 130, true, 25},
        {16, 64, 3, 3, 700, true, 2}, {16, 48, 6, 4, 800, true, 2}, {128, 1, 3, 2, 200, true, 2},
    };
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        LatentCall call = make_encoded_call(&rig, workloads[i], encoding);
        check_every_path(&rig, &call);
        check_on_a_tiny_card(&rig, &call);
    }
    rig_close(&rig);
}

Test(decode, the_fp8_cache_gpu) {
    check_fp8_cache(CACHE_FP8);
}

Test(decode, the_fp8_ds_mla_cache_gpu) {
    check_fp8_cache(CACHE_FP8_TILES);
}

// With more blocks than the card holds, one that waited for the others would never end.
Test(decode, blocks_that_cannot_all_run_at_once_do_not_wait_for_each_other_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    int *processors = rig_processors(&rig);
    *processors += *processors / 2;
    for (CacheEncoding encoding = CACHE_PLAIN; encoding <= CACHE_FP8; encoding++) {
        LatentCall call =
            make_encoded_call(&rig, (Workload){4, 64, 1, 1, 64 * *processors, false, 2}, encoding);
        check_every_path(&rig, &call);
    }
    rig_close(&rig);
}

Test(decode, rows_that_see_nothing_of_a_split_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    LatentCall call = make_call(&rig, (Workload){16, 64, 1, 4, 2000, false, 2});
    const int32_t visible[] = {1, 64, 65, 2000};
    memcpy(call.batch.host_rows.visible, visible, sizeof visible);
    device_upload(rig.device, call.args.rows.visible, visible, sizeof visible);
    check_every_path(&rig, &call);
    rig_close(&rig);
}

// Partial results are fp16, whose range is far smaller than that of the bf16 entries.
Test(decode, entries_of_any_magnitude_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    for (int exponent = -40; exponent <= 40; exponent += 80) {
        LatentCall call = make_call(&rig, (Workload){16, 64, 1, 2, 1000, false, 2});
        Array *entries = &call.batch.entries;
        for (size_t i = 0; i < entries->rows * WIDTH; i++) entries->values[i] *= exp2(exponent);
        array_store(&rig, entries);
        call.args.cache.entries = entries->data;
        call.args.scale *= exp2f((float)-exponent);
        check_every_path(&rig, &call);
    }
    rig_close(&rig);
}

Test(decode, one_plan_serves_many_calls_with_identical_bits_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    LatentCall call = make_call(&rig, (Workload){32, 64, 9, 4, 1500, true, 2});
    latent_reference(&call, 0);
    call.args.lse = NULL;
    for (DecodeKernel kernel = DECODE_KERNEL_AUTO; kernel <= DECODE_KERNEL_AMPERE; kernel++) {
        call.args.kernel = kernel;
        run(&rig, &call);
        expect_results(&rig, &call);
        const void *first = rig_download(&rig, call.args.output, output_bytes(&call));
        for (int repeats = 1; repeats <= 4; repeats++) {
            AttendLatentArgs args = call.args;
            args.output = rig_poisoned(&rig, DTYPE_BF16, call.output.rows, LATENT).data;
            for (int i = 0; i < repeats; i++) op_attend_latent(rig.device, &args);
            const void *again = rig_download(&rig, args.output, output_bytes(&call));
            cr_expect_eq(memcmp(again, first, output_bytes(&call)), 0, "kernel %d", kernel);
        }
    }
    rig_close(&rig);
}

Test(decode, a_graph_plans_for_the_lengths_of_each_replay_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    LatentCall call = make_call(&rig, (Workload){16, 64, 3, 2, 2000, false, 2});
    graph_begin(rig.device);
    op_plan_attention(rig.device, &call.args);
    op_attend_latent(rig.device, &call.args);
    Graph *graph = graph_end(rig.device);
    const Rows *host = &call.batch.host_rows;
    for (int replay = 0; replay < 4; replay++) {
        for (int row = 0; row < *host->live; row++) {
            host->visible[row] = host->visible[row] / (1 + replay * (1 + row / 2)) + 1 - !replay;
        }
        device_upload(rig.device, call.args.rows.visible, host->visible,
                      host->count * sizeof(int32_t));
        graph_launch(rig.device, graph);
        latent_reference(&call, 0);
        expect_results(&rig, &call);
    }
    graph_free(rig.device, graph);
    rig_close(&rig);
}

Test(decode, a_batch_of_fillers_writes_nothing_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    LatentCall call = make_call(&rig, (Workload){16, 64, 2, 4, 500, false, 2});
    const Span fillers[2] = {0};
    device_upload(rig.device, call.args.rows.spans, fillers, sizeof fillers);
    for (DecodeKernel kernel = DECODE_KERNEL_AUTO; kernel <= DECODE_KERNEL_AMPERE; kernel++) {
        call.args.kernel = kernel;
        run(&rig, &call);
        expect_array(&rig, &call.output, 0, "kernel %d", kernel);
    }
    rig_close(&rig);
}

Test(decode, too_little_scratch_memory_is_an_error_gpu) {
    Rig rig = rig_open(DEVICE_CUDA, DTYPE_BF16);
    LatentCall call = make_call(&rig, (Workload){16, 64, 1, 1, 100, false, 2});
    device_release_scratch(rig.device);
    run(&rig, &call);
    Error error = {0};
    cr_assert_not(device_check(rig.device, &error));
    cr_expect_not_null(strstr(error.message, "scratch memory"), "%s", error.message);
    rig_close(&rig);
}
