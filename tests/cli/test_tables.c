// `report --columns` and `--pivot`.
#include "base/file.h"
#include "tests/support/csv.h"
#include "tests/support/experiments.h"
#include "tests/support/made_up_runs.h"

TestSuite(tables, .timeout = 240);

// Every draft is accepted, so a round of 1.2 plain steps gives 3 tokens.
static const char *methods_store(const char *category) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0, .tokens = 61, .category = category);
    STORE_RUN(store, .draft_length = 2, .tokens = 61, .category = category, .rate = 1);
    STORE_RUN(store, .draft_length = 2, .tokens = 61, .category = category,
              .padding = "padded_stale");
    return store;
}

Test(tables, spec_benchs_table_has_acceptance_and_speedup_by_task) {
    const char *store = methods_store("roleplay");
    const json_t *lines = rows_of(run_specsim("report", store, "--pivot", "task", "--json"));
    cr_assert_eq(json_array_size(lines), 3);
    const json_t *best = find_row(lines, "draft_length=2 padding=padded");
    assert_figure(best, "MT-bench:acceptance_length", 3, 1e-12);
    assert_figure(best, "code:speedup", 2.5, 1e-9);
    assert_figure(best, "overall:speedup", 2.5, 1e-9);
    assert_contains(
        run_specsim("report", store, "--pivot", "task").out,
        "                                        code          MT-bench           overall\n"
        "draft length  padding       length  speed-up  length  speed-up  length  speed-up\n"
        "0             -               1.00      1.00    1.00      1.00    1.00      1.00\n"
        "2             padded          3.00      2.50    3.00      2.50    3.00      2.50\n");
    assert_contains(run_specsim("report", store, "--pivot", "task", "--markdown").out,
                    "| MT-bench: speed-up |");
}

Test(tables, figures_that_would_not_fit_side_by_side_are_stacked) {
    const char *table =
        run_specsim("report", methods_store("prose"), "--pivot", "category", "--where",
                    "draft_length=2 padding=padded", "--columns",
                    "acceptance_length,speedup,num_traces,tokens_per_round,acceptance_rate")
            .out;
    assert_contains(table, "figure                          code  prose  overall\n"
                           "acceptance length (tokens)      3.00   3.00     3.00\n"
                           "speed-up                        2.50   2.50     2.50\n");
}

Test(tables, a_machine_is_named_once_with_all_its_inputs) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 1, .settings = "{\"traces\": \"a.jsonl\"}");
    STORE_RUN(store, .draft_length = 2, .settings = "{\"traces\": \"b.jsonl\"}");
    const char *notes = strstr(run_specsim("report", store, "--markdown").out, "Run on");
    cr_assert_not_null(notes);
    assert_contains(notes, "traces a.jsonl (bbbb); traces b.jsonl (bbbb).");
    cr_assert_null(strstr(notes + 1, "Run on"));
}

Test(tables, categories_of_one_name_are_pooled) {
    const json_t *lines =
        rows_of(run_specsim("report", methods_store("prose"), "--pivot", "category", "--name",
                            "code=all", "--name", "prose=all", "--json"));
    const json_t *line = find_row(lines, "padding=padded_stale");
    assert_figure(line, "all:acceptance_length",
                  json_real_or(line, "overall:acceptance_length", NAN), 1e-12);
    assert_figure(line, "all:speedup", json_real_or(line, "overall:speedup", NAN), 1e-9);
}

Test(tables, columns_are_chosen_and_a_plain_run_fills_every_group) {
    const char *store = methods_store("prose");
    assert_contains(
        run_specsim("report", store, "--columns", "padding,round_us", "--name", "round_us=T").out,
        "padding       draft length     T\n-             0             1000\n");
    const json_t *lines = parse_csv(
        run_specsim("report", store, "--pivot", "padding", "--columns", "round_us", "--csv").out);
    assert_figure(find_row(lines, "draft_length=0"), "padded_stale:round_us", PLAIN_STEP_US, 1e-9);
    const char *csv = run_specsim("report", store, "--columns", "round_us", "--csv").out;
    cr_assert(string_starts_with(csv, "draft_length,padding,round_us,"), "%s", csv);
    static const char *const cases[][3] = {{"--columns", "speed_up", "did you mean 'speedup'"},
                                           {"--columns", "median_us", "no run has median_us"},
                                           {"--pivot", "speedup", "is a figure"},
                                           {"--pivot", "paddng", "did you mean 'padding'"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = run_specsim("report", store, cases[i][0], cases[i][1]);
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][2]);
    }
}

Test(tables, caveats_stay_in_a_table_without_notes) {
    const char *store = methods_store("prose");
    STORE_RUN(store, .draft_length = 4, .tokens = 61, .stall_every = 10, .silent_after = 30,
              .settings = "{\"acceptance\": \"scripted\"}");
    const char *table =
        run_specsim("report", store, "--pivot", "category", "--no-notes", "--latex").out;
    assert_contains(table, "tokens per round");
    assert_contains(table, "scripted & unsteady");
    cr_assert_null(strstr(table, "Made-up card"));
}

Test(tables, every_latex_table_compiles) {
    if (run_program((const char *const[]){"sh", "-c", "kpsewhich booktabs.sty", NULL}).status != 0)
        cr_skip_test("no LaTeX with booktabs");
    const char *store = methods_store("[a]_%&#$ {x} ~^\\<>|`\" é");
    const Outcome tables[] = {
        run_specsim("report", store, "--latex"),
        run_specsim("report", store, "--latex", "--by", "category"),
        run_specsim("report", store, "--latex", "--pivot", "task", "--intervals"),
        run_specsim("report", store, "--latex", "--pivot", "padding", "--columns", "round_us"),
        run_specsim("compare", store, "--latex", "--baseline", "padding=padded_stale",
                    "--details")};
    const char *packages[] = {"booktabs", "booktabs,graphicx"};
    for (size_t i = 0; i < COUNT_OF(packages); i++) {
        Text paper = {0};
        text_printf(&paper, "\\documentclass{article}\\usepackage{%s}\\begin{document}\n",
                    packages[i]);
        for (size_t j = 0; j < COUNT_OF(tables); j++) {
            assert_contains(tables[j].out, "\\toprule");
            text_append(&paper, tables[j].out);
        }
        text_append(&paper, "\\end{document}\n");
        scratch_write("paper.tex", keep_until_exit(text_take(&paper)));
        const char *compile =
            "cd \"$1\" && pdflatex -halt-on-error -no-shell-escape paper.tex </dev/null";
        assert_status(
            run_program((const char *const[]){"sh", "-c", compile, "sh", scratch_path(""), NULL}),
            0);
    }
    cr_assert(file_starts_with(scratch_path("paper.pdf"), "%PDF"));
}

Test(tables, the_demo_leads_with_its_finding_and_fits_a_screen) {
    Outcome demo = run_specsim("run", "experiments/demo.ini", "--set", "max_traces=2", "--set",
                               "device=cpu", "--set", "time_kernels=off", "--set",
                               assignment("output", scratch_path("store")));
    assert_status(demo, 0);
    cr_assert(string_starts_with(demo.out, "ok      the padding bug"), "%s", demo.out);
    int lines = 0;
    for (const char *at = demo.out; *at; at++) lines += *at == '\n';
    cr_assert_leq(lines, 20, "%s", demo.out);

    Outcome typo = run_specsim("run", tiny_experiment("a.ini", "[report]\npivot = paddng\n"),
                               "--set", assignment("output", scratch_path("other")));
    assert_status(typo, 2);
    cr_assert(!folder_exists(scratch_path("other")));
}
