#include "base/io/sheet.h"
#include "tests/support/made_up_runs.h"
#include "tests/support/program.h"

TestSuite(time_flags, .timeout = 120);

static const char *flags_of(const Results *results, size_t index) {
    Text flags = {0};
    value_write(&flags, json_object_get(results->items[index].row, "time_flags"));
    return keep_until_exit(text_take(&flags));
}

Test(time_flags, each_appears_exactly_when_due) {
    const struct {
        MadeUpRun run;
        const char *flags;
    } cases[] = {{{.facts = "{\"cpu_wait_share\": 0.02, \"other_gpu_processes\": 0}"}, ""},
                 {{.facts = "{\"cpu_wait_share\": 0.4}"}, "busy-cpu"},
                 {{.facts = "{\"cpu_wait_share\": 0.4}", .untimed = true}, ""},
                 {{.facts = "{\"other_gpu_processes\": 1}"}, "shared-gpu"},
                 {{.stall_every = 20}, "unsteady"},
                 {{.stall_every = 500}, ""},
                 {{.facts = "{\"median_us\": 5, \"spread\": 2}", .untimed = true}, "unsteady"},
                 {{.facts = "{\"bandwidth_bytes_per_s\": 1e8}"}, ""}}; // it fits in the caches
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *store = scratch_path(keep_until_exit(string_format("store%zu", i)));
        store_made_up(store, cases[i].run);
        Results results = load_results(store);
        cr_assert_str_eq(flags_of(&results, 0), cases[i].flags, "case %zu", i);
        results_free(&results);
    }
}

Test(time_flags, a_speedup_shares_the_flags_of_its_plain_run) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0);
    STORE_RUN(store, .draft_length = 0, .repeat = 1, .slowdown = 1.3);
    STORE_RUN(store, .draft_length = 3);
    Results results = load_results(store);
    cr_assert_str_eq(flags_of(&results, 1), "unsteady");
    results_free(&results);
}

Test(time_flags, an_impossible_speedup_and_free_drafts_reach_every_table_and_figure) {
    const char *store = scratch_path("store"), *recorded = "{\"drafter\": \"recorded\"}";
    STORE_RUN(store, .draft_length = 0, .slowdown = 2.4, .settings = recorded);
    STORE_RUN(store, .draft_length = 8, .slowdown = 2, .settings = recorded); // possible by itself
    STORE_RUN(store, .draft_length = 1, .settings = recorded);
    Results results = load_results(store);
    for (size_t i = 0; i < results.count; i++)
        cr_assert_str_eq(flags_of(&results, i), "impossible");
    results_free(&results);
    const Outcome tables[] = {run_specsim("report", store), run_specsim("report", store, "--csv"),
                              run_specsim("report", store, "--latex"),
                              run_specsim("compare", store, "--baseline", "draft_length=0")};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        assert_contains(tables[i].out, "free-drafts");
        assert_contains(tables[i].out, "impossible: a speed-up");
    }
    assert_contains(tables[2].out, "free-drafts & impossible &");
}
