#include "tests/support/paged.h"

#include <omp.h>
#include <sys/resource.h>

TestSuite(device, .timeout = 60);

TestOnEveryDevice(device, memory_is_zeroed_and_aligned) {
    for (size_t bytes = 3; bytes < 64 << 20; bytes *= 50) {
        Pool pool = {.device = rig->device};
        for (int use = 0; use < 2; use++) {
            char *memory = pool_allocate(&pool, bytes);
            cr_assert_eq((uintptr_t)memory % 256, 0);
            char *copy = rig_download(rig, memory, bytes);
            cr_assert(copy[0] == 0 && memcmp(copy, copy + 1, bytes - 1) == 0, "%zu bytes", bytes);
            device_upload(rig->device, memory, memset(copy, 1, bytes), bytes);
            rig_wait(rig);
            pool_release(&pool);
        }
    }
}

TestOnEveryDevice(device, a_failure_sticks_until_it_is_reported) {
    Error err = {0};
    cr_assert_null(pool_allocate(&rig->pool, (size_t)1 << 60));
    cr_assert_null(pool_allocate(&rig->pool, 1));
    cr_assert_not(device_check(rig->device, &err));
    assert_contains(err.message, "memory");
    cr_assert_not_null(pool_allocate(&rig->pool, 1));
}

TestOnEveryDevice(device, a_graph_keeps_its_arguments_and_rereads_its_memory) {
    Array input = rig_random(rig, rig->type, 3, 16, 1),
          output = rig_poisoned(rig, rig->type, 1, 16);
    int32_t *staged = STAGING_NEW(&rig->pool, int32_t, 2), *from = POOL_NEW(&rig->pool, int32_t, 1);
    CopyRowsArgs args = {array_view(&input, 0), array_view(&output, 0), from, NULL, 1, 16};
    graph_begin(rig->device);
    device_upload(rig->device, from, staged, sizeof *from);
    op_copy_rows(rig->device, &args);
    device_download(rig->device, staged + 1, from, sizeof *from);
    Graph *graph = graph_end(rig->device);
    memset(&args, 0, sizeof args);
    expect_array(rig, &output, 0, "recording runs nothing");
    for (int row = 2; row > 0; row--) {
        staged[0] = row;
        graph_launch(rig->device, graph);
        output.values = array_row(&input, row);
        expect_array(rig, &output, 0, "launch for row %d", row);
        cr_expect_eq(staged[1], row);
    }
    graph_free(rig->device, graph);
}

static void count_labelled(void *context, const KernelTime *time) {
    cr_expect_str_eq(time->phase, "verify");
    cr_expect_str_eq(time->operation, "o_proj");
    cr_expect(time->microseconds > 0 && time->kernel[0] != '\0');
    ++*(int *)context;
}

TestOnEveryDevice(device, profiles_and_marks_time_the_queued_work) {
    enum { SIDE = 256 };
    Array input = rig_random(rig, rig->type, SIDE, SIDE, 1);
    Array output = rig_poisoned(rig, rig->type, SIDE, SIDE);
    MatmulArgs args = {"o_proj", array_view(&input, 0), array_view(&output, 0),
                       rig_weight(rig, rig->type, SIDE, SIDE).weight, .rows = SIDE};
    int count = 0;
    profile_begin(rig->device, count_labelled, &count);
    op_matmul(rig->device, &args);
    profile_flush(rig->device);
    cr_expect_eq(count, 0, "work outside a phase is ignored");
    profile_phase(rig->device, "verify");
    op_matmul(rig->device, &args);
    profile_end(rig->device);
    cr_expect_geq(count, 1);

    device_mark(rig->device, 0);
    op_matmul(rig->device, &args);
    device_mark(rig->device, DEVICE_MARKS - 1);
    rig_wait(rig);
    cr_expect_gt(device_microseconds_between(rig->device, 0, DEVICE_MARKS - 1), 0);
}

// A sweep's runs each capture graphs and then profile, and a GPU's profiler is detached in between.
TestOnEveryDevice(device, profiles_and_graphs_take_turns) {
    Array input = rig_random(rig, rig->type, 2, 64, 1), output = rig_poisoned(rig, rig->type, 2, 8);
    MatmulArgs args = {.label = "o_proj",
                       .input = array_view(&input, 0),
                       .output = array_view(&output, 0),
                       .weight = rig_weight(rig, rig->type, 8, 64).weight,
                       .rows = 2};
    const char *first_clock = NULL;
    for (int run = 0; run < 4; run++) {
        graph_begin(rig->device);
        op_matmul(rig->device, &args);
        Graph *graph = graph_end(rig->device);
        graph_launch(rig->device, graph);
        int count = 0;
        const char *clock = profile_begin(rig->device, count_labelled, &count);
        if (run == 0) first_clock = clock;
        profile_phase(rig->device, "verify");
        op_matmul(rig->device, &args);
        profile_end(rig->device);
        cr_expect_str_eq(clock, first_clock);
        cr_expect_eq(count, 1, "%s, run %d", rig_name(rig), run);
        graph_launch(rig->device, graph);
        rig_wait(rig);
        graph_free(rig->device, graph);
    }
}

static void expect_failure(Rig *rig, const char *cause) {
    Error err = {0};
    cr_assert_not(device_check(rig->device, &err));
    assert_contains(err.message, cause);
}

Test(device, the_cpu_refuses_what_would_break_on_a_gpu) {
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    graph_begin(rig.device);
    device_wait(rig.device);
    cr_assert_null(graph_end(rig.device));
    expect_failure(&rig, "a graph cannot record a wait");

    PagedBatch batch = paged_batch(&rig, &(Request){.rows = 4, .context = 9}, 1, 4, 576);
    MlaShape wide = {1, 8192, 64, 8, 8}; // it outgrows the scratch that products always have
    AttendLatentArgs args = {.cache = batch.cache, .rows = batch.rows, .shape = wide};
    op_attend_latent(rig.device, &args);
    expect_failure(&rig, "of scratch memory");
    args.rows.max_context = 8;
    op_attend_latent(rig.device, &args);
    expect_failure(&rig, "a span of 4 rows that sees 9 entries exceeds the bounds");
    rig_close(&rig);
}

Test(device, free_memory_honours_the_limits_of_the_process) {
    const size_t cap = 64 << 20;
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    struct rlimit before;
    cr_assert_eq(getrlimit(RLIMIT_DATA, &before), 0);
    cr_assert_eq(setrlimit(RLIMIT_DATA, &(struct rlimit){cap, before.rlim_max}), 0);
    size_t capped = device_free_bytes(rig.device);
    Device *cramped;
    Error err = {0};
    bool opened = device_open(&cramped, DEVICE_CPU, 0, DTYPE_FP32, &err);
    setrlimit(RLIMIT_DATA, &before);
    cr_assert_lt(capped, cap);
    cr_assert_not(opened, "OpenBLAS would wait for ever for its buffer");
    assert_contains(err.message, "ulimit");
    cr_assert_gt(device_free_bytes(rig.device), cap);
    rig_close(&rig);
}

static const double *product_on_threads(int threads, size_t side) {
    omp_set_num_threads(threads);
    Rig rig = rig_open(DEVICE_CPU, DTYPE_FP32);
    cr_assert_eq(device_info(rig.device)->processors, threads);
    Array input = rig_random(&rig, DTYPE_FP32, side, side, 1);
    Array output = rig_poisoned(&rig, DTYPE_FP32, side, side);
    op_matmul(rig.device, &(MatmulArgs){.input = array_view(&input, 0),
                                        .output = array_view(&output, 0),
                                        .weight = rig_weight(&rig, DTYPE_BF16, side, side).weight,
                                        .rows = side});
    const double *result = array_load(&rig, &output);
    rig_close(&rig);
    return result;
}

Test(device, the_thread_count_changes_no_bit) {
    const size_t side = 600;
    const double *alone = product_on_threads(1, side);
    cr_assert_arr_eq(product_on_threads(3, side), alone, side * side * sizeof *alone);
}
