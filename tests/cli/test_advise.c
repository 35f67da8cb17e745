#include "tests/support/made_up_runs.h"
#include "tests/support/program.h"

TestSuite(advise, .timeout = 120);

#define SYNTHETIC "{\"weights\": \"synthetic\", \"acceptance\": \"scripted\"}"

// A scan of K = 1..8, and step times at K = 0, 1 and 8 whose acceptance means nothing.
static const char *scan_and_times(void) {
    const char *store = scratch_path("store");
    for (int length = 1; length <= 8; length++)
        STORE_RUN(store, .draft_length = length, .untimed = true, .tokens = 300);
    const int timed[] = {0, 1, 8};
    for (size_t i = 0; i < COUNT_OF(timed); i++)
        STORE_RUN(store, .draft_length = timed[i], .rate = 0.1, .traces = 4, .settings = SYNTHETIC);
    return store;
}

// (1 - 0.7^(K+1)) / 0.3 tokens in 1000 + 100 K us is best at K = 4, and with 2000 us more at 7.
Test(advise, finds_the_best_draft_length_between_those_timed) {
    const char *store = scan_and_times();
    json_t *rows = parse_json_lines(run_specsim("advise", store, "--json").out);
    cr_assert_eq(json_array_size(rows), 1);
    assert_figure(json_array_get(rows, 0), "draft_length", 4, 0);
    assert_figure(json_array_get(rows, 0), "predicted_speedup", 2.773 / 1.4, 0.04);
    json_decref(rows);

    rows =
        parse_json_lines(run_specsim("advise", store, "--json", "--host-overhead-us", "2000").out);
    assert_figure(json_array_get(rows, 0), "draft_length", 6.5, 0.5);
    json_decref(rows);

    Outcome outcome = run_specsim("advise", store, "--all");
    assert_contains(outcome.out, "best, time interpolated");
    assert_contains(outcome.out, "predictions for decoding, not measurements");
    assert_contains(outcome.out, "synthetic: the weights are random");
}

Test(advise, names_the_model_behind_each_half_of_its_advice) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 2, .untimed = true, .settings = "{\"model\": \"small\"}");
    STORE_RUN(store, .draft_length = 2, .model_hash = "other",
              .settings = "{\"model\": \"large\", \"acceptance\": \"scripted\"}");
    const char *advice = run_specsim("advise", store).out;
    assert_contains(advice, "from a scan of small on traces.jsonl");
    assert_contains(advice, "measured on large");
}

Test(advise, says_not_to_speculate_where_it_does_not_pay) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0);
    STORE_RUN(store, .draft_length = 2);
    STORE_RUN(store, .draft_length = 0, .settings = "{\"batch_size\": 64}");
    STORE_RUN(store, .draft_length = 2, .settings = "{\"batch_size\": 64}", .slowdown = 3);
    json_t *rows = parse_json_lines(run_specsim("advise", store, "--json").out);
    assert_figure(json_array_get(rows, 0), "draft_length", 2, 0);
    assert_figure(json_array_get(rows, 1), "draft_length", 0, 0);
    json_decref(rows);
}

Test(advise, measures_its_error_only_on_replays_that_it_did_not_use) {
    const char *store = scan_and_times(), *replays = scratch_path("replays");
    STORE_RUN(replays, .draft_length = 3, .tokens = 300);
    STORE_RUN(replays, .draft_length = 5, .tokens = 300, .slowdown = 1.2);
    json_t *rows = parse_json_lines(
        run_specsim("advise", store, "--check", replays, "--json", "--host-overhead-us", "500")
            .out);
    assert_figure(json_array_get(rows, 0), "prediction_error", 0, 1e-9);
    assert_figure(json_array_get(rows, 1), "prediction_error", 0.2, 1e-9);
    json_decref(rows);
    assert_contains(run_specsim("advise", store, "--check", store).err,
                    "no replay to check against");
}

Test(advise, refuses_acceptance_that_is_absent_unreal_or_ambiguous) {
    const char *unreal = scratch_path("unreal");
    STORE_RUN(unreal, .draft_length = 2, .settings = SYNTHETIC);
    STORE_RUN(unreal, .draft_length = 2, .padding = "padded_stale");
    assert_contains(run_specsim("advise", unreal).err, "no run gives acceptance");

    const char *store = scan_and_times();
    STORE_RUN(store, .draft_length = 2, .untimed = true, .rate = 0.4, .settings = "{\"seed\": 1}");
    Outcome outcome = run_specsim("advise", store);
    assert_status(outcome, 2);
    assert_contains(outcome.err, "they differ in seed");
    assert_status(run_specsim("advise", store, "--acceptance", "seed=0"), 0);
    assert_contains(
        run_specsim("advise", store, "--acceptance", "seed=0", "--latency", "draft_length=0").err,
        "no run gives step times");
}

// A step takes 1000 + 100 K us at batch 1, and three times that at batch 64.
static const char *two_loads(void) {
    const char *store = scan_and_times();
    const int timed[] = {0, 1, 8};
    for (size_t i = 0; i < COUNT_OF(timed); i++) {
        STORE_RUN(store, .draft_length = timed[i], .rate = 0.1, .traces = 4, .slowdown = 3,
                  .settings = "{\"weights\": \"synthetic\", \"acceptance\": \"scripted\", "
                              "\"batch_size\": 64}");
    }
    return store;
}

Test(advise, predicts_the_engine_that_it_is_calibrated_on) {
    // The engine's step is 1.5 of specsim's, plus 2000 us, plus 50 us a draft.
    const char *steps = scratch_write("steps.csv", "Batch Size;K;step_ms\r\n1;0;3,5\r\n1;1;3,7\r\n"
                                                   "1;8;5,1\r\n");
    const char *store = scan_and_times();
    json_t *rows =
        parse_json_lines(run_specsim("advise", store, "--calibrate", steps, "--all", "--json").out);
    assert_figure(json_array_get(rows, 4), "predicted_round_us", 1.5 * 1400 + 2000 + 4 * 50, 1e-3);
    assert_figure(json_array_get(rows, 4), "calibration_fit_error", 0, 1e-9);
    json_decref(rows);
    assert_contains(run_specsim("advise", store, "--calibrate", steps).out, "So few steps");

    Outcome outcome = run_specsim("advise", store, "--calibrate",
                                  scratch_write("far.csv", "batch,K,step_us\n32,1,900\n"));
    assert_status(outcome, 2);
    assert_contains(outcome.err, "batch size 32 and draft length 1: no timed run");
    assert_contains(run_specsim("advise", two_loads(), "--calibrate", steps).err, "disagree");
}

Test(advise, warns_when_acceptance_and_times_come_from_different_models) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 2, .untimed = true, .settings = "{\"model\": \"small\"}");
    STORE_RUN(store, .draft_length = 2, .model_hash = "other",
              .settings = "{\"model\": \"large\", \"acceptance\": \"scripted\"}");
    assert_contains(run_specsim("advise", store).out, "different models, small and large");
    assert_contains(run_specsim("advise", store, "--json").err, "different models");
}

Test(advise, gives_intervals_and_judges_the_latency_target) {
    json_t *rows =
        parse_json_lines(run_specsim("advise", two_loads(), "--tpot-ms", "1", "--json").out);
    const json_t *light = json_array_get(rows, 0), *heavy = json_array_get(rows, 1);
    assert_figure(light, "predicted_tpot_ms", 1.4 / 2.773, 0.01);
    cr_assert(json_real_or(light, "predicted_speedup_low", NAN) <
              json_real_or(light, "predicted_speedup", NAN));
    cr_assert(json_is_true(json_object_get(light, "meets_target")));
    cr_assert(json_is_false(json_object_get(heavy, "meets_target")));
    json_decref(rows);
}
