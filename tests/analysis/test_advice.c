#include "analysis/advise/advise.h"
#include "tests/support/made_up_runs.h"

TestSuite(advice, .timeout = 60);

static bool read_steps(const char *text, Calibration *calibration, Error *err) {
    return calibration_read(calibration, scratch_write("steps", text), err);
}

#define BENCH_LENGTHS                                                                              \
    "\"completed\": 64, \"total_input_tokens\": 64000, \"total_output_tokens\": 12800, "

Test(advice, reads_the_results_of_vllm_bench_serve) {
    Calibration calibration = {0};
    Error err;
    cr_assert(read_steps("{" BENCH_LENGTHS "\"request_rate\": \"inf\", \"max_concurrency\": 8, "
                         "\"output_throughput\": 900, \"mean_tpot_ms\": 8, \"mean_itl_ms\": 20, "
                         "\"median_itl_ms\": 19.2, \"spec_decode_num_drafts\": 100, "
                         "\"spec_decode_draft_tokens\": 298}\n"
                         "{" BENCH_LENGTHS "\"request_rate\": 2.5, \"max_concurrency\": null, "
                         "\"output_throughput\": 500, \"mean_tpot_ms\": 10, \"mean_itl_ms\": 10, "
                         "\"median_itl_ms\": 9.5}\n",
                         &calibration, &err),
              "%s", err.message);
    const EngineStep *full = &calibration.steps[0], *paced = &calibration.steps[1];
    cr_assert(full->batch_size == 8 && full->draft_length == 3 && full->context == 1100);
    assert_close(full->step_us, 19200, 1e-6);
    cr_assert(paced->batch_size == 5 && paced->draft_length == 0);
    calibration_free(&calibration);
}

Test(advice, refuses_step_times_that_leave_doubt) {
    static const char *const cases[][2] = {
        {"batch,K,step_ms\n1,0,3\n0,1,3\n", "steps:3: the batch size must be"},
        {"batch,K,step_ms\n1,0,-3\n", "steps:2: step_ms must be a time above 0"},
        {"batch,step_ms\n1,3\n", "steps:2: draft_length is missing"},
        {"batch,K,time\n1,0,3\n", "batch_size, draft_length, step_ms"},
        {"batch,K,step_ms\n", "holds no step time"},
        {"{\"avg_latency\": 1.5}", "vllm bench serve"},
        {"{" BENCH_LENGTHS "\"mean_tpot_ms\": 8, \"mean_itl_ms\": 20, \"median_itl_ms\": 19}",
         "--metadata draft_length=K"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Calibration calibration = {0};
        Error err;
        cr_assert_not(read_steps(cases[i][0], &calibration, &err), "%s", cases[i][0]);
        assert_contains(err.message, cases[i][1]);
        calibration_free(&calibration);
    }
}

// Rows stand for results, as advice reads nothing else of them.
static void add_run(Results *runs, const char *drafter, int batch, int draft_length,
                    const char *figure, double value) {
    json_t *settings = json_pack("{sssssisi}", "drafter", drafter, "draft_model", "it's here",
                                 "batch_size", batch, "draft_length", draft_length);
    json_t *row = json_copy(settings);
    json_put_real(row, "mean_batch", batch);
    json_put_real(row, figure, value);
    view_add(runs, &(Result){.settings = settings, .row = row});
}

Test(advice, fits_the_constants_and_measures_its_error_on_steps_left_out) {
    static const struct {
        int batch, draft_length;
        double own_us;
    } cells[] = {{8, 0, 8790}, {1, 3, 6640}, {32, 3, 21430}, {1, 0, 3450}, {8, 3, 16760}};
    Results timed = {0};
    EngineStep steps[COUNT_OF(cells)];
    for (size_t i = 0; i < COUNT_OF(cells); i++) {
        int length = cells[i].draft_length;
        add_run(&timed, "mtp", cells[i].batch, length, "round_us", cells[i].own_us);
        steps[i] = (EngineStep){cells[i].batch, length,
                                .step_us = 0.9 * cells[i].own_us + 1800 + 300 * length};
    }
    Calibration calibration = {steps, .count = 3};
    Error err;
    cr_assert(calibration_fit(&calibration, &timed, &err));
    assert_close(calibration.cost.scale, 0.9, 1e-9);
    assert_close(calibration.cost.step_us, 1800, 1e-5);
    assert_close(calibration.cost.draft_us, 300, 1e-5);
    cr_assert(isnan(calibration.held_out_error));

    calibration.count = COUNT_OF(cells);
    steps[4].step_us *= 1.25;
    cr_assert(calibration_fit(&calibration, &timed, &err));
    cr_assert(calibration.fit_error > 0.05 && calibration.held_out_error >= 0.2 - 1e-9);

    // One step gives a constant, unless the engine is the faster.
    calibration.count = 1;
    cr_assert(calibration_fit(&calibration, &timed, &err));
    cr_assert(calibration.cost.scale == 1 && calibration.cost.step_us > 0);
    steps[0].step_us = 8790 / 2.0;
    cr_assert(calibration_fit(&calibration, &timed, &err));
    assert_close(calibration.cost.scale, 0.5, 1e-9);
    results_free(&timed);
}

// Drafting 3 is best at batch 1, 1 at batch 16, and none at 64 and 256, whose TPOT is 9 ms, unless
// drafts are `cheap`. Acceptance is from runs with `settings`.
static Deployment deployment_of(const char *drafter, const char *settings, double tpot_ms,
                                bool cheap) {
    static const double round_us[][4] = {
        {1, 1000, 1100, 1200}, {16, 1000, 1100, 2000}, {64, 2000, 5000, 9e3}, {256, 9e3, 2e4, 4e4}};
    Results runs = {0};
    add_run(&runs, drafter, 1, 1, "tokens_per_round", 1.8);
    add_run(&runs, drafter, 1, 3, "tokens_per_round", 2.8);
    for (size_t i = 0; i < runs.count; i++)
        json_object_update_new(runs.items[i].row, json_loads(settings, 0, NULL));
    for (size_t i = 0; i < COUNT_OF(round_us); i++) {
        for (int j = 0; j < 3; j++) {
            add_run(&runs, drafter, (int)round_us[i][0], j + j / 2, "round_us",
                    round_us[i][cheap ? 1 : j + 1]);
        }
    }
    AdviceOptions options = {.tpot_ms = tpot_ms, .ttft_ms = NAN};
    Results timed = advice_timed_runs(&runs, &options);
    Advice advice;
    Error err;
    cr_assert(advice_open(&advice, &runs, &options, &err) && advice_predict(&advice, &timed, &err),
              "%s", err.message);
    advice_deploy(&advice);
    cr_assert_eq(advice.deployment_count, 1);
    Deployment kept = advice.deployments[0];
    keep_until_exit(kept.vllm_args);
    keep_until_exit(kept.sglang_args);
    keep_until_exit(kept.sglang_adaptive_config);
    advice.deployments[0] = (Deployment){0};
    advice_free(&advice);
    view_free(&timed);
    results_free(&runs);
    return kept;
}

static void assert_arguments(const char *drafter, double tpot_ms, const char *vllm,
                             const char *sglang, const char *adaptive) {
    Deployment deployment = deployment_of(drafter, "{}", tpot_ms, false);
    cr_assert_str_eq(deployment.vllm_args, vllm);
    cr_assert_str_eq(deployment.sglang_args, sglang);
    cr_assert(string_equals(deployment.sglang_adaptive_config, adaptive));
    json_decref(deployment.caveats);
}

Test(advice, writes_the_engines_arguments) {
    assert_arguments(
        "mtp", 5,
        "--speculative-config '{\"method\": \"mtp\", \"num_speculative_tokens\": 3, "
        "\"num_speculative_tokens_per_batch_size\": [[1, 4, 3], [5, 32, 1], [33, 64, 0]]}' "
        "--max-num-seqs 64",
        "--speculative-algorithm EAGLE --speculative-num-steps 3 --speculative-eagle-topk 1 "
        "--speculative-num-draft-tokens 4 --speculative-adaptive --speculative-adaptive-config "
        "adaptive.json --max-running-requests 64",
        "{\"1\": {\"candidate_steps\": [3]}, \"5\": {\"candidate_steps\": [1]}, "
        "\"33\": {\"candidate_steps\": [0]}}");
    assert_arguments(
        "dflash", 0.5,
        "--speculative-config '{\"method\": \"dflash\", \"model\": \"it'\\''s here\", "
        "\"num_speculative_tokens\": 3}' --max-num-seqs 1",
        "--speculative-algorithm DFLASH --speculative-draft-model-path 'it'\\''s here' "
        "--speculative-num-draft-tokens 4 --max-running-requests 1",
        NULL);
}

// With no target and cheap drafts, 3 is best at every batch, up to 256.
Test(advice, the_arguments_say_all_that_the_acceptance_and_the_batch_rest_on) {
    static const char *const cases[][5] = {
        {"dspark", "{}", "\"method\": \"dspark\"",
         "--speculative-dspark-block-size 3 --speculative-num-draft-tokens 4", NULL},
        {"eagle3", "{}", "\"num_speculative_tokens\": 3}'", "4 --max-running-requests 256", NULL},
        {"eagle3", "{\"acceptance\": \"rejection\"}", "\"draft_sample_method\": \"probabilistic\"}",
         "--speculative-use-rejection-sampling --max", NULL},
        {"dflash", "{\"acceptance\": \"block\"}", "\"rejection_sample_method\": \"block\"",
         "tokens 4 --speculative-use-block-verification", NULL},
        {"draft_model", "{\"acceptance\": \"block\"}", "probabilistic", "tokens 4 --max",
         "SGLang cannot sample"},
        {"nextn", "{}", "\"mtp\", \"model\"", "EAGLE --speculative-draft-model-path",
         "vLLM cannot load SGLang's export"},
        {"eagle3", "{\"taps\": \"1 2\"}", "eagle3", "EAGLE3", "the setting taps"},
        {"mtp", "{\"draft_confidence\": 0.4}", "mtp", "EAGLE", "draft_confidence"},
        {"mtp", "{\"acceptance\": \"typical\"}", "mtp", "EAGLE", "a lossy rule"},
        {"ngram", "{\"ngram_max\": 4}", "\"prompt_lookup_max\": 4", NULL, "engine = vllm"},
        {"ngram", "{\"engine\": \"vllm\", \"acceptance\": \"block\"}", "3, \"prompt_lookup_min\"",
         NULL, NULL},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *sglang = cases[i][3], *caveat = cases[i][4];
        Deployment deployment = deployment_of(cases[i][0], cases[i][1], NAN, true);
        assert_contains(deployment.vllm_args, cases[i][2]);
        cr_assert_eq(deployment.sglang_args != NULL, sglang != NULL, "case %zu", i);
        if (sglang) assert_contains(deployment.sglang_args, sglang);
        cr_assert_eq(json_array_size(deployment.caveats), caveat != NULL, "case %zu", i);
        if (caveat)
            assert_contains(json_string_value(json_array_get(deployment.caveats, 0)), caveat);
        json_decref(deployment.caveats);
    }
}
