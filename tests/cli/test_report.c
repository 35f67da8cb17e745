#include "base/file.h"
#include "tests/support/made_up_runs.h"
#include "tests/support/program.h"

#include <unistd.h>

TestSuite(report, .timeout = 120);

#define AWKWARD_NAME "=`a`_%<b>|\"c\",\x1b[2J\\"

static const char *small_store(void) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0);
    STORE_RUN(store, .draft_length = 2, .rate = 1, .tokens = 61, .category = AWKWARD_NAME);
    STORE_RUN(store, .draft_length = 3, .padding = "unpadded",
              .settings = "{\"acceptance\": \"scripted\"}");
    return store;
}

Test(report, the_table_shows_what_varies_and_what_the_labels_mean) {
    Outcome outcome = run_specsim("report", small_store());
    assert_status(outcome, 0);
    assert_contains(outcome.out, "draft_length  padding   acceptance  labels");
    assert_contains(outcome.out, "3.000 [3.000, 3.000]  100 100\n");
    assert_contains(outcome.out, "scripted: acceptance follows a script");
    assert_contains(outcome.out, "Made-up card");
    cr_assert_null(strstr(outcome.out, "batch_size"));
}

Test(report, where_filters_after_the_speedup_is_known) {
    Outcome outcome = run_specsim("report", small_store(), "--json", "--where", "draft_length>0",
                                  "--where", "padding=padded");
    assert_status(outcome, 0);
    json_t *rows = parse_json_lines(outcome.out);
    cr_assert_eq(json_array_size(rows), 1);
    assert_figure(json_array_get(rows, 0), "speedup", 2.5, 1e-9);
    json_decref(rows);
}

Test(report, categories_add_up_to_their_run) {
    const char *store = small_store();
    json_t *whole = parse_json_lines(run_specsim("report", store, "--json").out);
    json_t *parts =
        parse_json_lines(run_specsim("report", store, "--json", "--by", "category").out);
    cr_assert_eq(json_array_size(parts), 6);
    const json_t *code = json_array_get(parts, 4), *prose = json_array_get(parts, 5);
    assert_figure(json_array_get(whole, 2), "num_accepted_tokens",
                  json_real_or(code, "num_accepted_tokens", NAN) +
                      json_real_or(prose, "num_accepted_tokens", NAN),
                  0);
    cr_assert_null(json_object_get(code, "round_us"));
    cr_assert_str_eq(json_text_or(json_array_get(parts, 3), "category", ""), AWKWARD_NAME);
    json_decref(whole);
    json_decref(parts);
}

Test(report, a_users_name_stays_text_in_every_format) {
    const char *store = small_store();
    assert_contains(run_specsim("report", store, "--by", "category").out,
                    "=`a`_%<b>|\"c\",\\x1b[2J\\");
    assert_contains(run_specsim("report", store, "--by", "category", "--csv").out,
                    ",\"'=`a`_%<b>|\"\"c\"\",\x1b[2J\\\",");
    assert_contains(run_specsim("report", store, "--by", "category", "--markdown").out,
                    "| =\\`a\\`\\_%\\<b\\>\\|\"c\",\\\\x1b[2J\\\\ |");
    STORE_RUN(store, .draft_length = 4, .category = "![a](b)");
    assert_contains(run_specsim("report", store, "--by", "category", "--markdown").out,
                    "![a\\](b)");
    const char *latex = run_specsim("report", store, "--by", "category", "--latex").out;
    assert_contains(
        latex,
        "=\\textasciigrave{}a\\textasciigrave{}\\_\\%\\textless{}b\\textgreater{}\\textbar{}");
    assert_contains(latex, "\\toprule\ndraft length &");
    assert_contains(latex, "traces traces.jsonl (bbbb)");
}

Test(report, a_damaged_run_is_named_and_the_others_are_printed) {
    const char *store = small_store();
    const char *id = STORE_RUN(store, .draft_length = 9);
    cr_assert_eq(truncate(keep_until_exit(string_format("%s/runs/%s.h5", store, id)), 5000), 0);
    Outcome outcome = run_specsim("report", store, "--json");
    assert_status(outcome, 0);
    assert_contains(outcome.err, id);
    json_t *rows = parse_json_lines(outcome.out);
    cr_assert_eq(json_array_size(rows), 3);
    json_decref(rows);
}

Test(report, an_edited_input_shows_its_hash_even_where_the_path_varies_too) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 3);
    STORE_RUN(store, .draft_length = 3, .traces_hash = "other", .settings = "{\"traces\": \"b\"}");
    cr_assert_null(strstr(run_specsim("report", store).out, "traces_hash"));
    STORE_RUN(store, .draft_length = 3, .traces_hash = "edited");
    assert_contains(run_specsim("report", store).out, "traces_hash");
}

Test(report, points_from_an_ini_or_a_parent_folder_to_the_store) {
    STORE_RUN(scratch_path("results/study"), .draft_length = 1);
    Outcome parent = run_specsim("report", scratch_path("results"));
    assert_status(parent, 2);
    assert_contains(parent.err, scratch_path("results/study"));
    assert_contains(run_specsim("report", scratch_write("study.ini", "")).err, "is an experiment");
}

Test(report, says_when_there_are_too_few_traces_for_the_interval) {
    STORE_RUN(scratch_path("few"), .draft_length = 1, .traces = 15);
    STORE_RUN(scratch_path("enough"), .draft_length = 1, .traces = 16);
    assert_contains(run_specsim("report", scratch_path("few")).out, "too narrow");
    cr_assert_null(strstr(run_specsim("report", scratch_path("enough")).out, "too narrow"));
}

Test(report, a_scan_shows_what_its_oracle_drafts) {
    STORE_RUN(scratch_path("scan"), .draft_length = 4, .untimed = true,
              .facts =
                  "{\"oracle_acceptance_length\": 3.25, \"oracle_draft_tokens_per_round\": 2.25}");
    const char *table = run_specsim("report", scratch_path("scan")).out;
    assert_contains(table, "3.250           2.25");
    assert_contains(table, "The oracle picks");
}

Test(report, a_plain_run_has_no_label_for_a_rule_that_it_never_used) {
    const char *store = scratch_path("store"), *typical = "{\"acceptance\": \"typical\"}";
    STORE_RUN(store, .draft_length = 0, .settings = typical);
    cr_assert_null(strstr(run_specsim("report", store).out, "lossy"));
    STORE_RUN(store, .draft_length = 2, .settings = typical);
    assert_contains(run_specsim("report", store).out, "lossy");
}

Test(report, refuses_what_it_cannot_do) {
    const char *store = small_store();
    static const char *const cases[][3] = {
        {"--where", "paddin=padded", "did you mean 'padding'"},
        {"--where", "draft_length=7", "none of the 3 runs"},
        {"--where", "padding=paded draft_length=2", "; padding is padded, unpadded\n"},
        {"--by", "colour", "category or kernel"},
        {"--by", "kernel", "no run has kernel times"},
        {"--build", "third", "no run of build"},
        {"--json", "--csv", "not both"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = run_specsim("report", store, cases[i][0], cases[i][1]);
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][2]);
        cr_assert_str_empty(outcome.out);
    }
}

static const char *python_with_h5py(void) {
    const char *candidates[] = {"python3", "/usr/bin/python3"};
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        const char *const probe[] = {candidates[i], "-c", "import h5py, pandas", NULL};
        if (run_program(probe).status == 0) return candidates[i];
    }
    return NULL;
}

Test(report, the_manuals_python_example_prints_the_same_figures) {
    const char *python = python_with_h5py();
    if (!python) cr_skip_test("no Python with h5py and pandas");
    const char *store = small_store();
    Text manual = {0};
    Error err = {0};
    assert_ok(store_merge(store, &err) && file_read("docs/store.md", 1 << 20, &manual, &err), err);
    const char *code = strstr(manual.data, "import sys");
    const char *script =
        scratch_write_bytes("example.py", code, (size_t)(strstr(code, "```") - code));
    text_free(&manual);
    Outcome outcome = run_program((const char *const[]){
        python, script, keep_until_exit(path_join(store, "results.h5")), NULL});
    assert_status(outcome, 0);

    json_t *rows = parse_json_lines(
        run_specsim("report", store, "--json", "--by", "category", "--where", "draft_length>0")
            .out);
    cr_assert_eq(json_array_size(rows), 4);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *line = keep_until_exit(
            string_format("%d %s %s %.4f\n", (int)json_int_or(row, "draft_length", -1),
                          json_text_or(row, "padding", ""), json_text_or(row, "category", ""),
                          json_real_or(row, "acceptance_length", NAN)));
        assert_contains(outcome.out, line);
    }
    json_decref(rows);
}
