// What steps do, count and wait for. No test here depends on how long anything takes.
#include "base/memory.h"
#include "sim/engine/job.h"
#include "sim/engine/server.h"
#include "sim/engine/sizing.h"
#include "tests/support/jobs.h"
#include "tests/support/models.h"

#include <math.h>

// What one round costs the host, once its graphs exist.
static DeviceCounters counters_of_a_round(const Job *job) {
    Workload workload;
    ExecutorSetup setup;
    MemoryPlan memory;
    Drafter *drafter;
    Server server = {0};
    Device *device = job->target->device;
    Error err = {0};
    assert_ok(model_load(job->target, MODEL_ENDS | MODEL_LAYERS | MODEL_MTP, &err) &&
                  job_open_drafter(job, &drafter, &err) && workload_build(&workload, job, &err) &&
                  size_run(job, drafter, &workload, NULL, &setup, &memory, &err) &&
                  executor_open(&server.executor, &setup, &err),
              err);
    scheduler_open(&server.scheduler, job, &workload, setup.pages);
    for (int i = 0; i < 2; i++) server_step(&server);
    DeviceCounters before = device_counters(device);
    server_step(&server);
    DeviceCounters after = device_counters(device);
    cr_assert_eq(server.rounds, 2);
    assert_ok(device_check(device, &err), err);
    scheduler_close(&server.scheduler);
    executor_close(server.executor);
    drafter_close(drafter);
    workload_free(&workload);
    return (DeviceCounters){after.allocations - before.allocations, after.waits - before.waits,
                            after.operations - before.operations,
                            after.graph_launches - before.graph_launches};
}

static Stage *scripted_stage(DeviceKind kind, int traces, int prompt_length, int length) {
    const char *model = scratch_model("", (GeneratedModel){.hollow = true});
    Stage *stage = stage_open(kind, model, (ModelOptions){.weights = WEIGHTS_SYNTHETIC});
    for (int i = 0; i < traces; i++) stage_add_trace(stage, NULL, prompt_length, length);
    stage->job.spec.acceptance = ACCEPTANCE_SCRIPTED;
    stage->job.spec.accept_rates = (Rates){2, {1, 0}}; // one draft in every round
    return stage;
}

TestOnBothBackEnds(round, only_unpadded_waits_before_its_end) {
    Job job = scripted_stage(kind, 3, 5, 30)->job;
    for (int graphs = 0; graphs < 2; graphs++) {
        for (PaddingKind padding = 0; padding_name(padding); padding++) {
            job.engine.cuda_graph = graphs;
            job.spec.padding = padding;
            DeviceCounters counters = counters_of_a_round(&job);
            cr_assert_eq(counters.allocations, 0);
            cr_assert_eq(counters.waits, padding == PADDING_UNPADDED ? 2 : 1);
            cr_assert_eq(counters.graph_launches, graphs ? 4 : 0);
            cr_assert_eq(counters.operations == 0, graphs);
        }
    }
}

static void assert_first_round(const Job *job, int rows, int padding, int fillers) {
    const Record *record = job_record(job);
    cr_assert_eq(ints_in(record, "steps", "rows")[1], rows);
    cr_assert_eq(ints_in(record, "steps", "padding_rows")[1], padding);
    cr_assert_eq(ints_in(record, "steps", "filler_rows")[1], fillers);
    cr_assert_eq(ints_in(record, "steps", "tokens")[1], 6);
    cr_assert_eq(reals_in(record, "steps", "context_tokens")[1], 18);
    cr_assert_eq(reals_in(record, "steps", "host_wait_us")[1] > 0,
                 job->spec.padding == PADDING_UNPADDED);
    bool single = job->engine.query_len == QUERY_LEN_SINGLE;
    cr_assert_eq(ints_in(record, "steps", "decode_rows")[1], single ? 0 : 12);
    cr_assert_eq(ints_in(record, "steps", "prefill_rows")[1], single ? 12 : 0);
}

// Three requests in a bucket of four: 2 draft rows, 4 verify rows and 4 or 2 catch-up rows each.
Test(steps, count_their_rows_and_their_waste) {
    Job job = scripted_stage(DEVICE_CPU, 3, 5, 12)->job;
    assert_first_round(&job, 40, 6, 10);
    job.spec.padding = PADDING_UNPADDED;
    assert_first_round(&job, 32, 0, 8);
    job.engine.cuda_graph = false;
    job.engine.query_len = QUERY_LEN_SINGLE;
    assert_first_round(&job, 24, 0, 0);
}

Test(steps, a_plain_step_s_floor_is_the_weights_that_it_touches_and_the_cache) {
    Stage *stage = stage_bundled(DEVICE_CPU, 1, 2);
    stage->job.spec.draft_length = 0;
    const Record *record = job_record(&stage->job);
    double attention = 192 * (96 + 576) + 96 * 16 * 96 + 512 * 16 * 48 + 256 * 192;
    double mlps = 3 * 192 * (512 + 64 + 2 * 64) + 8 * 192, head = 2048 * 192;
    double cache = 2 * 576 * (stage->traces.items[0].prompt_length + 1);
    cr_assert_eq(reals_in(record, "steps", "experts_touched")[1], 2);
    double floor = reals_in(record, "steps", "floor_bytes")[1];
    cr_assert(fabs(floor / (2 * (2 * attention + mlps + head) + 4 * cache) - 1) < 1e-3, "%g",
              floor);
    cr_assert_eq(json_int_or(record->facts, "cache_bytes_per_token", 0), 2 * 576 * 4);
}

Test(steps, a_prefill_s_arithmetic_is_the_same_in_any_chunks) {
    Stage *stage = stage_bundled(DEVICE_CPU, 1, 2);
    stage->job.spec.draft_length = 0;
    stage->job.engine.prefill_chunk = 7;
    const Record *record = job_record(&stage->job);
    double attention = 192 * (96 + 576) + 96 * 16 * 96 + 512 * 16 * 48 + 256 * 192;
    double mlps = 3 * 192 * (512 + 64 + 2 * 64) + 8 * 192, per_pair = 16 * (96 + 16);
    double rows = stage->traces.items[0].prompt_length, flops = 0;
    for (size_t i = 0; i < rows_in(record, "steps"); i++) {
        flops += reals_in(record, "steps", "prefill_flops")[i];
    }
    cr_assert_eq(flops, 2 * (rows * (2 * attention + mlps) + rows * (rows + 1) * per_pair), "%g",
                 flops);
}

Test(steps, follow_a_trace_s_own_accepted_counts) {
    Stage *stage = scripted_stage(DEVICE_CPU, 1, 2, 13);
    stage->job.spec.accept_rates.count = 0;
    assert_contains(job_refusal(&stage->job), "traces:1: the trace has no accepted_per_round");
    stage->traces.items[0].accepted_per_round = duplicate((int32_t[]){2, 0, 7}, 12);
    stage->traces.items[0].round_count = 3;
    const Record *record = job_record(&stage->job);
    cr_assert_eq(rows_in(record, "rounds"), 4);
    cr_assert_arr_eq(ints_in(record, "rounds", "accepted"), ((int32_t[]){2, 0, 3, 2}), 16);
    cr_assert_eq(sum_in(record, "traces", "scored_tokens"), 0);
}

Test(steps, requests_wait_for_pages) {
    Job job = scripted_stage(DEVICE_CPU, 4, 5, 20)->job;
    job.engine.page_size = 16;
    job.engine.cache_tokens = 64;
    const Record *record = job_record(&job);
    for (size_t i = 0; i < rows_in(record, "steps"); i++) {
        cr_assert_eq(ints_in(record, "steps", "requests")[i], 2);
    }
    cr_assert_eq(sum_in(record, "traces", "output_tokens"), 4 * 15);
    cr_assert_eq(json_int_or(record->facts, "steps_short_of_pages", 0), 7);
    cr_assert_eq(json_int_or(record->facts, "steps_short_of_traces", 0), 7);
    job.engine.cache_tokens = 16;
    assert_contains(job_refusal(&job), "the longest trace with its drafts needs 32");
}

TestOnBothBackEnds(steps, steady_ones_are_full_and_free_of_prefill) {
    Job job = scripted_stage(kind, 2, 5, 8)->job;
    job.engine.batch_size = 5;
    job.engine.steady_steps = 6;
    job.engine.context = 40;
    job.engine.time_kernels = true;
    const Record *record = job_record(&job);
    cr_assert_eq(rows_in(record, "steps"), 1 + 6);
    cr_assert_eq(rows_in(record, "rounds"), 5 * 6);
    for (int step = 1; step <= 6; step++) {
        cr_assert_eq(reals_in(record, "steps", "context_tokens")[step], 5 * 41);
    }
    cr_assert_eq(ints_in(record, "traces", "output_tokens")[0], 1 + 2 * (WARM_UP_ROUNDS + 6));
    cr_assert_str_eq(table_texts(record_table(record, "traces"), "id")[4], "trace-1#3");
    cr_assert_eq(json_int_or(record->facts, "kernel_pass_rounds", 0), KERNEL_PASS_ROUNDS);

    char *const *phases = table_texts(record_table(record, "kernels"), "phase");
    const char *expected[] = {"prefill", "draft", "verify", "accept", "catch_up"};
    for (size_t phase = 0; phase < COUNT_OF(expected); phase++) {
        size_t row = 0;
        while (row < rows_in(record, "kernels") && strcmp(phases[row], expected[phase]) != 0) row++;
        cr_assert_lt(row, rows_in(record, "kernels"), "no kernel in %s", expected[phase]);
        cr_assert(reals_in(record, "kernels", "median_us")[row] <=
                  reals_in(record, "kernels", "p99_us")[row]);
    }
}

Test(steps, a_pinned_context_still_sees_new_tokens_and_new_outcomes) {
    Job job = scripted_stage(DEVICE_CPU, 1, 5, 8)->job;
    job.engine.batch_size = 1;
    job.engine.steady_steps = 400;
    job.spec.draft_length = 1;
    job.spec.accept_rates = (Rates){1, {0.5}};
    const Record *record = job_record(&job);
    cr_assert(fabs(acceptance_length_in(record) - 1.5) < 0.1);
    job.spec.accept_rates = (Rates){1, {0}};
    job.engine.keep_drafts = true;
    const int32_t *drafts = ints_in(job_record(&job), "drafts", "token");
    int repeats = 0;
    for (int i = 1; i < 400; i++) repeats += drafts[i] == drafts[i - 1];
    cr_assert_lt(repeats, 100);
}

// Each lap repeats the first, so the drafter's state came back with the position.
TestOnBothBackEnds(steps, steady_ones_that_follow_the_text_return_to_their_context) {
    Job job = stage_bundled(kind, 1, 0)->job;
    job.engine.batch_size = 1;
    job.engine.steady_steps = 90;
    job.engine.keep_drafts = true;
    int prompt = job.traces->items[0].prompt_length, repeats = 0;
    const Record *record = job_record(&job);
    const int32_t *starts = ints_in(record, "rounds", "position");
    const int32_t *drafts = ints_in(record, "drafts", "token");
    job.engine.steady_steps = 0;
    const int32_t *first_drafts = ints_in(job_record(&job), "drafts", "token");
    for (size_t i = 0; i < rows_in(record, "rounds"); i++) {
        cr_assert(starts[i] >= prompt && starts[i] < prompt + STEADY_WINDOW);
        if (starts[i] != prompt) continue;
        cr_assert_arr_eq(drafts + 3 * i, first_drafts, 3 * sizeof *drafts);
        repeats++;
    }
    cr_assert_gt(repeats, 0);
}

Test(steps, copies_of_a_trace_start_far_apart) {
    Job job = scripted_stage(DEVICE_CPU, 1, 5, 80)->job;
    job.engine.batch_size = 4;
    job.engine.steady_steps = 1;
    Workload workload;
    Error err = {0};
    assert_ok(workload_build(&workload, &job, &err), err);
    for (int i = 0; i < 4; i++) cr_assert_eq(workload.items[i].skipped_tokens, 20 * i);
    workload_free(&workload);
}

Test(arrivals, the_clock_moves_by_steps_and_jumps_over_idle_time) {
    Stage *stage = scripted_stage(DEVICE_CPU, 2, 5, 10);
    stage->traces.items[0].arrival_s = 9000;
    stage->traces.items[1].arrival_s = 1000;
    const Record *record = job_record(&stage->job);
    const double *times = reals_in(record, "steps", "total_us");
    cr_assert_arr_eq(reals_in(record, "traces", "arrival_s"), ((double[]){8000, 0}), 16);
    cr_assert_eq(rows_in(record, "steps"), 6);
    cr_assert(fabs(reals_in(record, "traces", "first_token_s")[0] - (8000 + times[3] / 1e6)) <
              1e-9);
    cr_assert(fabs(reals_in(record, "traces", "finish_s")[1] -
                   (times[0] + times[1] + times[2]) / 1e6) < 1e-9);
    stage->job.engine.trace_arrivals = false;
    cr_assert_eq(rows_in(job_record(&stage->job), "steps"), 3);
}

Test(arrivals, a_request_rate_gives_exponential_gaps) {
    enum { COUNT = 4000 };
    Job job = scripted_stage(DEVICE_CPU, COUNT, 1, 2)->job;
    job.engine.request_rate = 20;
    Workload workload;
    Error err = {0};
    assert_ok(workload_build(&workload, &job, &err), err);
    double long_gaps = 0;
    for (int i = 1; i < COUNT; i++) {
        long_gaps += workload.items[i].arrival_s - workload.items[i - 1].arrival_s > 1 / 20.0;
    }
    cr_assert(fabs(COUNT / workload.items[COUNT - 1].arrival_s - 20) < 1);
    cr_assert(fabs(long_gaps / COUNT - exp(-1)) < 0.03);
    workload_free(&workload);
}

static bool stop_at_half(void *context, const char *phase, double done) {
    (void)context;
    return strcmp(phase, "rounds") != 0 || done < 0.5;
}

Test(progress, can_stop_a_run) {
    Job job = scripted_stage(DEVICE_CPU, 2, 5, 20)->job;
    job.progress.report = stop_at_half;
    Record record;
    Error err = {0};
    record_init(&record);
    cr_assert_not(engine_run(&job, &record, &err));
    assert_contains(err.message, "interrupted");
    record_free(&record);
}

Test(refusals, say_what_to_change) {
    Job job = scripted_stage(DEVICE_CPU, 1, 5, 20)->job;
    job.spec.accept_rates = (Rates){2, {0.5, 0.6}};
    assert_contains(job_refusal(&job), "accept_rates may not rise");
    job.spec.acceptance = ACCEPTANCE_EXACT;
    assert_contains(job_refusal(&job), "use acceptance = scripted");

    Stage *stage = stage_bundled(DEVICE_CPU, 1, 4);
    job = stage->job;
    job.spec.acceptance = ACCEPTANCE_TYPICAL;
    assert_contains(job_refusal(&job), "needs mode = live");
    job = stage->job;
    job.spec.drafter = DRAFTER_DRAFT_MODEL;
    assert_contains(job_refusal(&job), "needs the setting draft_model");
    stage_add_trace(stage, NULL, 3, 9);
    assert_contains(job_refusal(&stage->job), ":2: the trace has lengths but no tokens");
}

Test(refusals, traces_without_output_serve_only_as_prompts) {
    Stage *stage = stage_open(DEVICE_CPU, BUNDLED_MODEL, (ModelOptions){0});
    stage_add_trace(stage, (int32_t[]){7, 8}, 2, 2);
    Job job = stage->job;
    for (job.engine.mode = MODE_REPLAY; job.engine.mode <= MODE_LIVE; job.engine.mode++) {
        assert_contains(job_refusal(&job), "no trace has output tokens");
    }
    job.engine.mode = MODE_LIVE;
    job.engine.max_new_tokens = 2;
    Error err = {0};
    assert_ok(job_check(&job, &(MemoryPlan){0}, &err), err);
}

Test(refusals, a_model_that_cannot_fit_is_refused_with_the_numbers) {
    Stage *stage = stage_open(DEVICE_CPU, "experiments/shapes/kimi-k2.json",
                              (ModelOptions){.weights = WEIGHTS_SYNTHETIC});
    stage_add_trace(stage, NULL, 3, 9);
    stage->job.spec.draft_length = 0;
    stage->job.engine.steady_steps = 1;
    stage->job.engine.batch_size = 1024;
    stage->job.engine.context = 100000;
    const char *message = job_refusal(&stage->job);
    assert_contains(message, "TiB (weights");
    assert_contains(message, "tensor_parallel or layers");
}
