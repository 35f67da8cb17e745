// Serving settings, scripts from scans, and questions put to advise, through the program.
#include "base/text.h"
#include "tests/support/experiments.h"
#include "tests/support/made_up_runs.h"

TestSuite(serving, .timeout = 120);

static const char *scan_store(const char *ini) {
    const char *store = scratch_path("scan");
    assert_status(run_specsim("run", ini, "--set", "mode=scan", "--set", "draft_length=1..3",
                              "--set", assignment("output", store)),
                  0);
    return store;
}

Test(serving, a_script_from_a_scan_repeats_the_replays_rounds) {
    const char *ini = bundled_experiment("real.ini", "");
    const char *from = assignment("accept_from", scan_store(ini));
    const json_t *real = rows_of(run_specsim("run", ini, "--json", "--set", "draft_length=1,3"));
    const json_t *scripted =
        rows_of(run_specsim("run", ini, "--json", "--set", "draft_length=1,3", "--set", from,
                            "--set", "acceptance=scripted", "--set", "weights=synthetic"));
    cr_assert_str_eq(counts_of(scripted), counts_of(real));

    Outcome longer = run_specsim("run", ini, "--set", from, "--set", "acceptance=scripted", "--set",
                                 "draft_length=4");
    assert_status(longer, 2);
    assert_contains(longer.err, "no scan has a draft_length of 4 or more");
    run_specsim("run", ini, "--set", "mode=scan", "--set", "max_traces=1", "--set",
                assignment("output", scratch_path("scan")));
    assert_contains(run_specsim("run", ini, "--set", from, "--set", "acceptance=scripted").err,
                    "name one with accept_run");
}

Test(serving, draft_lengths_by_batch_read_as_vllm_writes_them) {
    const char *ini = tiny_experiment("ranges.ini", "scheduler = mixed\nprefix_cache = on\n");
    const json_t *row =
        json_array_get(rows_of(run_specsim("run", ini, "--json", "--set",
                                           "draft_length_by_batch=[[3, 8, 1], [1, 2, 3]]")),
                       0);
    cr_assert_str_eq(json_text_or(row, "draft_length_by_batch", ""), "1..2:3 3..8:1");
    assert_figure(row, "preemptions", 0, 0);
    assert_contains(run_specsim("run", ini).out, "prefix hits");
    static const char *const refused[][2] = {{"2..4:1", "must start at 1"},
                                             {"1-4:2 4-8:1", "two ranges hold batch size 4"},
                                             {"[[1, 4, -1]]", "is no range"},
                                             {"1..4", "is no range"}};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        Outcome outcome =
            run_specsim("run", ini, "--set", assignment("draft_length_by_batch", refused[i][0]));
        assert_status(outcome, 2);
        assert_contains(outcome.err, refused[i][1]);
    }
}

#define ASK(scan, ...)                                                                             \
    run_specsim("advise", scan, "-o", scratch_path("timings"), "--set", "device=cpu", "--set",     \
                "max_traces=2", "--set", "repeats=1", "--json", __VA_ARGS__)

// The engine's steps are so slow that the longest draft is best, however this machine's vary.
Test(serving, advise_runs_the_timings_that_it_lacks_once) {
    const char *scan = scan_store(bundled_experiment("scan.ini", ""));
    const char *steps = scratch_write("steps.csv", "batch_size,draft_length,step_ms\n1,0,9000\n");
    for (int again = 0; again < 2; again++) {
        Outcome outcome =
            ASK(scan, "--batch", "2", "--set", "steady_steps=2", "--calibrate", steps);
        const json_t *row = json_array_get(rows_of(outcome), 0);
        assert_figure(row, "mean_batch", 2, 0);
        assert_figure(row, "predicted_round_us", 9e6, 1e6);
        cr_assert_gt(json_int_or(row, "draft_length", 0), 1);
        assert_contains(json_text_or(row, "vllm_args", ""), "\"method\": \"mtp\"");
        cr_assert_eq(strstr(outcome.err, "timed ") == NULL, again, "%s", outcome.err);
        cr_assert_null(strstr(outcome.err, "different models"));
    }
}

// With 10 s a step, a request that comes alone has its first token after one, and one that comes
// during another's step after two.
Test(serving, advise_serves_each_rate_on_the_engines_clock) {
    const char *scan = scan_store(bundled_experiment("scan.ini", ""));
    const json_t *rows = rows_of(ASK(scan, "--rate", "0.000001,1000", "--host-overhead-us", "1e7",
                                     "--ttft-ms", "15000", "--percentile", "99"));
    const json_t *light = json_array_get(rows, 0), *heavy = json_array_get(rows, 1);
    assert_figure(light, "mean_batch", 1, 0);
    assert_figure(light, "predicted_ttft_ms", 1e4, 2e3);
    cr_assert(json_is_true(json_object_get(light, "meets_target")));
    cr_assert_gt(json_real_or(heavy, "mean_batch", 0), 1);
    assert_figure(heavy, "predicted_ttft_ms", 2e4, 3e3);
    cr_assert(json_is_false(json_object_get(heavy, "meets_target")));
    assert_contains(json_text_or(heavy, "sglang_args", ""), "--max-running-requests 256");
    assert_contains(ASK(scan, "--ttft-ms", "5").err, "need requests that arrive");
}
