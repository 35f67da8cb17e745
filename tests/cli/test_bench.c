#include "base/file.h"
#include "sim/bench/settings.h"
#include "tests/support/experiments.h"

#include <glob.h>
#include <math.h>

static const char *small_bench(const char *rest) {
    char *text = string_format("[experiment]\noutput = %s\ndevice = cpu\nheads = 2\n"
                               "batch_size = 3\ncontext = 40\n%s",
                               scratch_path("store"), rest);
    return scratch_write("bench.ini", keep_until_exit(text));
}

static double figure(const json_t *row, const char *name) {
    return json_real_or(row, name, NAN);
}

Test(bench, stores_resumes_reports_and_compares) {
    const char *ini = small_bench("[sweep]\nq_len = 1, 4\nquery_len = varlen, single\n");
    const char *store = scratch_path("store");
    const json_t *rows = rows_of(run_specsim("bench", ini, "--json"));
    cr_assert_eq(json_array_size(rows), 4);
    for (size_t i = 0; i < 4; i++) {
        const json_t *row = json_array_get(rows, i);
        double us = figure(row, "median_us");
        cr_assert_str_eq(json_text_or(row, "kind", ""), "bench");
        cr_assert(figure(row, "min_us") <= us && us <= figure(row, "max_us"));
        cr_assert(fabs(figure(row, "gb_per_s") * us * 1e3 / figure(row, "bytes") - 1) < 1e-6);
        cr_assert(isnan(figure(row, "roofline_share")) && figure(row, "relative_error") < 1e-5);
        cr_assert_eq(figure(row, "prefill_rows"), i == 3 ? 12 : 0);
    }
    Outcome again = run_specsim("bench", ini, "--json");
    assert_contains(again.err, "0 runs computed, 4 stored earlier");
    cr_assert(json_equal(rows_of(again), rows));
    cr_assert_eq(json_array_size(rows_of(run_specsim("report", store, "--json"))), 4);
    assert_contains(run_specsim("report", store).out, "median us");
    const json_t *pairs =
        rows_of(run_specsim("compare", store, "--baseline", "query_len=varlen", "--json"));
    cr_assert_eq(json_array_size(pairs), 2);
    cr_assert(isfinite(figure(json_array_get(pairs, 0), "time_change")));
}

Test(bench, bad_cells_are_refused_before_any_work) {
    static const char *const cases[][2] = {
        {"q_len = 34\n", "bench.ini:7"},
        {"draft_length = 3\n", "draft_length"},
        {"qk_rope_head_dim = 7\n", "must be even"},
        {"dtype = bf16\n", "needs a GPU"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = run_specsim("bench", small_bench(cases[i][0]));
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][1]);
    }
    const char *ini = small_bench("q_len = 8\nattention = mha\n");
    assert_contains(run_specsim("bench", ini, "--set", "context=7").err, "less than q_len");
    assert_contains(
        run_specsim("bench", ini, "--set", "context=1048576", "--set", "batch_size=4096").err,
        "above the limit");
    Outcome huge = run_specsim("bench", ini, "--set", "context=1048576", "--set", "batch_size=512",
                               "--set", "heads=128");
    assert_status(huge, 2);
    assert_contains(huge.err, "the cell needs");
}

Test(bench, says_that_merged_shares_the_kernel) {
    const char *ini = small_bench("attention = merged\n");
    assert_contains(run_specsim("bench", ini, "--dry-run").err, "same kernel as absorbed");
    Outcome block = run_specsim("bench", ini, "--dry-run", "--set", "scope=block");
    assert_status(block, 0);
    cr_assert_null(strstr(block.err, "same kernel"));
}

Test(bench, lists_need_latents) {
    static const char *const others[] = {"attention=mha", "num_key_value_heads=1"};
    const char *ini = small_bench("index_topk = 10\nq_len = 1\n");
    for (size_t i = 0; i <= COUNT_OF(others); i++) {
        bool sparse = i == COUNT_OF(others);
        Outcome outcome =
            run_specsim("bench", ini, "--json", "--set", sparse ? "seed=0" : others[i]);
        const json_t *row = json_array_get(rows_of(outcome), 0);
        double tokens = figure(row, "bytes") / figure(row, "cache_bytes_per_token");
        cr_assert_lt(fabs(tokens - 3 * (sparse ? 10 : 40)), 1e-6);
        if (!sparse) assert_contains(outcome.err, "index_topk has no effect");
    }
}

Test(bench, the_bundled_sweeps_are_valid) {
    glob_t found;
    cr_assert_eq(glob("experiments/bench/*.ini", 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        Outcome outcome = run_specsim("bench", found.gl_pathv[i], "--dry-run", "--set",
                                      "device=cpu", "--set", "dtype=fp32", "--set", "context=64");
        assert_status(outcome, 0);
    }
    globfree(&found);
}

Test(bench, the_manual_lists_every_setting) {
    Text manual = {0};
    Error err = {0};
    assert_ok(file_read("docs/bench.md", SIZE_MAX, &manual, &err), err);
    for (size_t i = 0; i < bench_settings.count; i++) {
        const char *name = keep_until_exit(string_format("`%s`", bench_settings.rows[i].name));
        cr_expect_not_null(strstr(manual.data, name), "docs/bench.md lacks %s", name);
    }
    text_free(&manual);
}
