// What `compare` and [expect] must not let through.
#include "base/file.h"
#include "tests/support/experiments.h"
#include "tests/support/made_up_runs.h"

#include <unistd.h>

TestSuite(gate, .timeout = 120);

static const char *run_file(const char *store, const char *id) {
    return keep_until_exit(string_format("%s/runs/%s.h5", store, id));
}

Test(gate, a_drafter_that_goes_silent_is_a_regression_whatever_its_acceptance_length) {
    const char *before = scratch_path("before");
    STORE_RUN(before, .draft_length = 3, .tokens = 120);
    const double rates[] = {0.7, 0.9}; // as before, and choosy like draft_confidence
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        const char *after = scratch_path(i ? "choosy" : "silent");
        STORE_RUN(after, .draft_length = 3, .tokens = 120, .rate = rates[i], .silent_after = 30);
        Outcome outcome = run_specsim("compare", before, after, "--json");
        assert_status(outcome, 1);
        json_t *rows = parse_json_lines(outcome.out);
        const json_t *pair = json_array_get(rows, 0);
        cr_assert_gt(json_real_or(pair, "change", NAN), 0);
        assert_figure(pair, "tokens_per_round_change", -0.5, 0.05);
        assert_figure(json_array_get(json_object_get(pair, "by_category"), 1),
                      "tokens_per_round_change", -0.5, 0.05);
        cr_assert_str_eq(json_text_or(pair, "verdict", ""), "regression");
        json_decref(rows);
        assert_contains(run_specsim("compare", before, after).out, "Tokens per round");
        assert_status(run_specsim("compare", before, after, "--max-drop", "60%"), 0);
        assert_contains(run_specsim("report", after, "--by", "category").out, "tokens per round");
    }
    cr_assert_null(strstr(run_specsim("report", before).out, "tokens per round"));
}

Test(gate, damage_is_an_error_and_a_missing_run_is_named) {
    const char *before = scratch_path("before"), *after = scratch_path("after");
    STORE_RUN(before, .draft_length = 1);
    STORE_RUN(before, .draft_length = 3);
    STORE_RUN(after, .draft_length = 1);
    const char *regressed = run_file(after, STORE_RUN(after, .draft_length = 3, .rate = 0.4));
    assert_status(run_specsim("compare", before, after, "--fail-on-missing"), 1);

    cr_assert_eq(truncate(regressed, 5000), 0);
    const Outcome damaged[] = {run_specsim("compare", before, after),
                               run_specsim("compare", after, before),
                               run_specsim("compare", after, "--baseline", "draft_length=1")};
    for (size_t i = 0; i < COUNT_OF(damaged); i++) {
        assert_status(damaged[i], 2);
        assert_contains(damaged[i].err, regressed);
    }

    cr_assert_eq(unlink(regressed), 0);
    Outcome missing = run_specsim("compare", before, after);
    assert_status(missing, 0);
    assert_contains(missing.err, "the baseline draft_length=3 has no candidate");
    assert_status(run_specsim("compare", before, after, "--fail-on-missing"), 1);
    assert_status(run_specsim("compare", after, before, "--fail-on-missing"), 1);
    assert_status(
        run_specsim("compare", before, after, "--fail-on-missing", "--where", "draft_length=1"), 0);
}

Test(gate, an_earlier_builds_run_does_not_stand_in_unnoticed) {
    const char *before = scratch_path("before"), *after = scratch_path("after");
    for (int length = 1; length <= 2; length++) {
        STORE_RUN(before, .draft_length = length);
        STORE_RUN(after, .draft_length = length);
    }
    assert_status(run_specsim("compare", before, after, "--fail-on-missing"), 0);
    STORE_RUN(after, .draft_length = 1, .build = "second");
    Outcome outcome = run_specsim("compare", before, after, "--fail-on-missing");
    assert_status(outcome, 1);
    assert_contains(outcome.err, "the newest build, second, is missing for 1");
}

Test(gate, too_few_traces_are_said_unless_the_rounds_are_identical) {
    for (int traces = 1; traces <= 2; traces++) {
        const char *store = scratch_path(traces == 1 ? "one" : "two");
        STORE_RUN(store, .draft_length = 3, .traces = traces);
        STORE_RUN(store, .draft_length = 3, .traces = traces, .padding = "unpadded");
        Outcome same = run_specsim("compare", store, "--baseline", "padding=padded");
        assert_contains(same.out, "identical");
        cr_assert_null(strstr(same.out, "too few"), "%s", same.out);
        STORE_RUN(store, .draft_length = 3, .traces = traces, .padding = "padded_stale",
                  .rate = 0.2);
        assert_contains(run_specsim("compare", store, "--baseline", "padding=padded").out,
                        "warning (1 of 2 pairs): too few traces");
        Outcome json = run_specsim("compare", store, "--baseline", "padding=padded", "--json");
        assert_contains(json.out, "too few traces to judge");
        assert_contains(json.err, "too few traces to judge");
    }
}

Test(gate, duplicate_traces_are_warned_of) {
    const char *ini = tiny_experiment("a.ini", "");
    cr_assert_null(strstr(run_specsim("run", ini).out, "duplicates"));
    scratch_write("tiny.jsonl",
                  "{\"id\":\"a\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,1,2,1]}\n"
                  "{\"id\":\"b\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,1,2,2]}\n"
                  "{\"id\":\"c\",\"prompt_token_ids\":[1],\"output_token_ids\":[2,1,2,1]}\n");
    assert_contains(run_specsim("run", ini).out, "1 of the 3 traces are duplicates");
}

Test(gate, expect_holds_another_drafter_against_a_store_and_checks_the_pairing_first) {
    const char *store = scratch_path("store"), *kept = scratch_path("kept");
    assert_status(
        run_specsim("run", tiny_experiment("a.ini", ""), "--set", assignment("output", kept)), 0);
    const char *strict = tiny_experiment(
        "b.ini", "ngram_min = 4\n[expect]\ngate = acceptance_length is no lower than kept\n");
    Outcome refused = run_specsim("run", strict);
    assert_status(refused, 2);
    assert_contains(refused.err, "differs in ngram_min. 'ignoring SETTING'");
    cr_assert_eq(stored_run_count(store), 0);
    assert_status(run_specsim("run", strict, "--dry-run"), 2);

    const char *loose = tiny_experiment(
        "c.ini", "[expect]\ngate = acceptance_length is no lower than kept ignoring ngram_min\n");
    assert_status(run_specsim("run", loose), 0);
    Outcome worse = run_specsim("run", loose, "--set", "ngram_min=4");
    assert_contains(worse.out, "tokens per round");
    assert_contains(worse.out, "warning: too few traces");
}
