#include "base/text.h"
#include "tests/support/made_up_runs.h"
#include "tests/support/program.h"

TestSuite(compare, .timeout = 120);

Test(compare, finds_a_drop_too_small_for_unpaired_intervals) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0, .traces = 256);
    STORE_RUN(store, .draft_length = 3, .traces = 256);
    STORE_RUN(store, .draft_length = 3, .traces = 256, .padding = "unpadded", .slowdown = 1.25);
    STORE_RUN(store, .draft_length = 3, .traces = 256, .padding = "padded_stale", .rate = 0.696);
    Outcome outcome = run_specsim("compare", store, "--baseline", "padding=unpadded", "--json");
    assert_status(outcome, 1);
    cr_assert_str_empty(outcome.err);
    json_t *rows = parse_json_lines(outcome.out);
    cr_assert_eq(json_array_size(rows), 2);
    const json_t *same = json_array_get(rows, 0), *worse = json_array_get(rows, 1);
    cr_assert_str_eq(json_text_or(same, "verdict", ""), "identical");
    assert_figure(same, "time_change", -0.2, 1e-9);
    cr_assert_str_eq(json_text_or(worse, "verdict", ""), "regression");
    assert_figure(worse, "change", -0.006, 0.002);
    assert_figure(worse, "detectable_drop", 0.003, 0.002);
    cr_assert_eq(json_array_size(json_object_get(worse, "by_position")), 3);
    cr_assert_eq(json_array_size(json_object_get(worse, "by_category")), 2);
    json_decref(rows);

    assert_status(
        run_specsim("compare", store, "--baseline", "padding=padded", "--max-drop", "0.1%"), 1);
    outcome = run_specsim("compare", store, "--baseline", "padding=padded", "--max-drop", "0.01",
                          "--markdown");
    assert_status(outcome, 0);
    assert_contains(outcome.out, "| lower ");
    assert_status(run_specsim("compare", store, "--baseline", "padding=padded_stale"), 0);
    assert_status(run_specsim("compare", store, "--baseline", "padding=padded", "--where",
                              "padding=unpadded"),
                  0);
}

Test(compare, pairs_two_stores_by_settings_and_content_not_by_path) {
    const char *before = scratch_path("before"), *after = scratch_path("after");
    STORE_RUN(before, .draft_length = 2);
    STORE_RUN(before, .draft_length = 3, .settings = "{\"device\": \"cpu\"}");
    STORE_RUN(after, .draft_length = 3,
              .settings = "{\"traces\": \"moved.jsonl\", \"device\": \"cuda\", \"new\": 1}",
              .build = "second", .device = "Another card");
    STORE_RUN(after, .draft_length = 4);
    Outcome outcome = run_specsim("compare", before, after);
    assert_status(outcome, 0);
    assert_contains(outcome.out, "0 of 64  identical");
    assert_contains(outcome.out, "Latency is not compared for 1 of 1 pairs");
    cr_assert_null(strstr(outcome.out, "time change"));
    assert_contains(outcome.err, "has no baseline: the nearest differs in draft_length");
}

Test(compare, two_builds_in_one_store) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 3, .build = "good");
    STORE_RUN(store, .draft_length = 3, .build = "bad", .rate = 0.6);
    Outcome outcome = run_specsim("compare", store, "--baseline", "build=good");
    assert_status(outcome, 1);
    assert_contains(outcome.out, "build  against");
    assert_contains(outcome.out, "build=good");
    assert_contains(outcome.out, "category prose");
}

Test(compare, another_model_is_paired_only_on_request) {
    const char *before = scratch_path("before"), *after = scratch_path("after");
    STORE_RUN(before, .draft_length = 3);
    STORE_RUN(after, .draft_length = 3, .model_hash = "retrained", .rate = 0.8);
    Outcome outcome = run_specsim("compare", before, after);
    assert_status(outcome, 2);
    assert_contains(outcome.err, "differs in model");
    assert_contains(outcome.err, "--ignore SETTING");
    assert_contains(run_specsim("compare", before, after, "--ignore", "model").out, "higher");
}

Test(compare, a_drafters_file_is_matched_by_its_contents) {
    const char *store = scratch_path("store"), *moved = scratch_path("moved");
    const char *here = "{\"drafts\": \"here.jsonl\"}", *there = "{\"drafts\": \"there.jsonl\"}";
    STORE_RUN(store, .draft_length = 3, .settings = here, .drafts_hash = "first");
    STORE_RUN(store, .draft_length = 3, .settings = here, .drafts_hash = "edited", .rate = 0.5);
    STORE_RUN(moved, .draft_length = 3, .settings = there, .drafts_hash = "edited", .rate = 0.5);
    assert_contains(run_specsim("report", store).out, "drafts_hash");
    assert_contains(run_specsim("compare", store, store).out, "0 of 2 pairs");
    assert_contains(run_specsim("compare", store, moved).out, "0 of 1 pairs");
    assert_status(run_specsim("compare", store, moved, "--ignore", "drafts"), 1);
}

Test(compare, never_pairs_different_traces) {
    const char *before = scratch_path("before"), *edited = scratch_path("edited"),
               *fewer = scratch_path("fewer");
    STORE_RUN(before, .draft_length = 3);
    STORE_RUN(edited, .draft_length = 3, .traces_hash = "edited");
    STORE_RUN(fewer, .draft_length = 3, .traces = 63);
    const Outcome outcomes[] = {run_specsim("compare", before, edited),
                                run_specsim("compare", before, edited, "--ignore", "traces"),
                                run_specsim("compare", before, fewer)};
    for (size_t i = 0; i < COUNT_OF(outcomes); i++) {
        assert_status(outcomes[i], 2);
        assert_contains(outcomes[i].err, "different traces");
    }
}

Test(compare, refuses_unclear_requests) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 3);
    assert_contains(run_specsim("compare", store).err, "give two stores");
    assert_contains(run_specsim("compare", store, store, "--max-drop", "5").err, "1% or 0.01");
    assert_contains(run_specsim("compare", store, "--baseline", "padding=unpadded").err,
                    "no baseline run");
    assert_contains(run_specsim("compare", store, "--baseline", "pading=padded").err,
                    "did you mean");
}

// The other tests make their runs up. This one holds the engine's tables to the same reading.
Test(compare, real_runs_from_an_experiment_with_expectations) {
    const char *store = scratch_path("store");
    char *ini = string_format("[experiment]\nmodel = %s\ntraces = %s\noutput = %s\n"
                              "device = cpu\nmax_traces = 2\ntime_kernels = off\ndraft_length = 2\n"
                              "[sweep]\nfault = none, swapped_eh_proj\n"
                              "[expect]\nshows = fault=swapped_eh_proj differs from fault=none\n"
                              "wrong = acceptance_length is between 1.5 and 3\n",
                              (char *)keep_until_exit(realpath(BUNDLED_MODEL, NULL)),
                              (char *)keep_until_exit(realpath(BUNDLED_TRACES, NULL)), store);
    Outcome run = run_specsim("run", scratch_write("real.ini", keep_until_exit(ini)), "--json");
    assert_status(run, 1);
    assert_contains(run.err, "ok      shows");
    assert_contains(run.err, "FAILED  wrong");
    cr_assert_str_eq(run_specsim("report", store, "--json").out, run.out);

    json_t *runs = parse_json_lines(run.out);
    const json_t *correct = json_array_get(runs, 0);
    // What advise relies on: tokens counted from rounds are those that the steps emitted.
    assert_figure(correct, "decode_tokens_per_s",
                  json_real_or(correct, "mean_batch", NAN) *
                      json_real_or(correct, "tokens_per_round", NAN) * 1e6 /
                      json_real_or(correct, "round_us", NAN),
                  1e-6);
    json_t *pairs =
        parse_json_lines(run_specsim("compare", store, "--baseline", "fault=none", "--json").out);
    assert_figure(json_array_get(pairs, 0), "differing_traces", 2, 0);
    assert_figure(json_array_get(pairs, 0), "baseline_acceptance_length",
                  json_real_or(correct, "acceptance_length", NAN), 1e-12);
    json_decref(pairs);
    json_decref(runs);
}
