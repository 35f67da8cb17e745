#include "tests/cli/plotting.h"

#include <stdio.h>

TestSuite(plot, .timeout = 120);

Test(plot, with_no_flag_it_draws_what_the_axes_allow_in_three_formats) {
    Outcome outcome = run_specsim("plot", padding_store(), "-o", scratch_path(FOLDER));
    assert_status(outcome, 0);
    const char *names[] = {"acceptance-by-draft-length", "acceptance-by-position",
                           "acceptance-by-category",     "acceptance-change-by-padding",
                           "speedup-by-draft-length",    "round-by-phase"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_contains(outcome.out, names[i]);
        cr_assert(string_starts_with(figure_text(names[i], "pdf"), "%PDF"));
        cr_assert(string_starts_with(figure_text(names[i], "png"), "\x89PNG"));
        assert_contains(figure_text(names[i], "svg"), "Made-up card");
    }
    cr_assert_null(strstr(outcome.out, "batch-size"));
    cr_assert_null(strstr(outcome.out, "roofline"));
}

Test(plot, acceptance_is_the_reports_and_plain_decoding_starts_every_line) {
    const char *store = padding_store(), *name = "acceptance-by-draft-length";
    assert_status(plot_svg(store, "--only", name), 0);
    const json_t *data = figure_data(name);
    cr_assert_eq(json_array_size(data), 6);
    assert_figure(find_row(data, "series_name=padded_stale x=0"), "y", 1, 0);

    Results results = load_results(store);
    const json_t *last = results.items[4].row;
    const json_t *drawn = find_row(data, "series_name=padded_stale x=3");
    assert_figure(drawn, "y", json_real_or(last, "acceptance_length", NAN), 1e-9);
    assert_figure(drawn, "y_low", json_real_or(last, "acceptance_length_low", NAN), 1e-9);
    double rate = json_real_or(results.items[2].row, "acceptance_rate", NAN);
    assert_figure(drawn, "y_model", (1 - pow(rate, 4)) / (1 - rate), 1e-9);
    results_free(&results);
}

Test(plot, positions_are_of_the_longest_draft) {
    assert_status(plot_svg(padding_store(), "--only", "acceptance-by-position"), 0);
    const json_t *data = figure_data("acceptance-by-position");
    cr_assert_eq(json_array_size(data), 6);
    assert_figure(find_row(data, "series_name=padded x=2"), "y", 49, 4);
}

Test(plot, the_paired_change_is_that_of_compare) {
    const char *store = padding_store(), *name = "acceptance-change-by-padding";
    assert_status(plot_svg(store, "--only", name), 0);
    json_t *pairs = parse_json_lines(
        run_specsim("compare", store, "--baseline", "padding=padded", "--json").out);
    const json_t *pair = find_row(pairs, "draft_length=3");
    const json_t *drawn = find_row(figure_data(name), "series_name=padded_stale x=3");
    assert_figure(drawn, "y", 100 * json_real_or(pair, "change", NAN), 1e-9);
    assert_figure(drawn, "y_high", 100 * json_real_or(pair, "change_high", NAN), 1e-9);
    json_decref(pairs);

    assert_status(plot_svg(store, "--only", name, "--baseline", "padding=padded_stale"), 0);
    cr_assert_gt(json_real_or(find_row(figure_data(name), "series_name=padded x=3"), "y", NAN), 10);
}

Test(plot, phases_add_up_to_the_round) {
    assert_status(plot_svg(padding_store(), "--only", "round-by-phase"), 0);
    const json_t *host =
        find_row(figure_data("round-by-phase"), "phase=host draft_length=3 padding=padded");
    assert_figure(host, "y_start", 0.8 * (PLAIN_STEP_US + 3 * US_PER_DRAFT), 1e-6);
    assert_figure(host, "y", 0.2 * (PLAIN_STEP_US + 3 * US_PER_DRAFT), 1e-6);
}

Test(plot, kernels_are_per_round_and_leave_out_prefill) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 2, .with_kernels = true);
    assert_status(plot_svg(store, "--only", "round-by-kernel"), 0);
    const json_t *data = figure_data("round-by-kernel");
    cr_assert_eq(json_array_size(data), 2);
    assert_figure(find_row(data, "x=1 operation=lm_head"), "y", 300, 1e-9);
    assert_figure(find_row(data, "x=2 operation=norm"), "y", 20, 1e-9);
}

static void store_cell(const char *store, int q_len, const char *planner, double time_us) {
    char *settings = string_format("{\"q_len\": %d, \"planner\": \"%s\"}", q_len, planner);
    char *facts = string_format("{\"median_us\": %f, \"bytes\": 1e8, \"flops\": %de9, "
                                "\"tflop_per_s\": %f, \"bandwidth_bytes_per_s\": 4e12, "
                                "\"flops_per_s\": 8e14}",
                                time_us, q_len, q_len * 1e3 / time_us);
    STORE_RUN(store, .untimed = true, .traces = 1, .settings = settings, .facts = facts);
    free(settings);
    free(facts);
}

Test(plot, bench_cells_give_latency_ratio_and_roofline) {
    const char *store = scratch_path("store");
    for (int q_len = 1; q_len <= 8; q_len *= 2) {
        store_cell(store, q_len, "query_aware", 40);
        store_cell(store, q_len, "stale", 40 * q_len);
    }
    assert_status(plot(store, "--format", "svg"), 0);
    assert_figure(find_row(figure_data("attention-latency"), "planner=stale q_len=4"), "y", 160, 0);
    assert_figure(find_row(figure_data("time-ratio-by-planner"), "planner=stale x=8"), "y", 8,
                  1e-9);
    const json_t *roofline = figure_data("roofline");
    assert_figure(find_row(roofline, "series_name=query_aware q_len=2"), "x", 20, 1e-9);
    assert_figure(find_row(roofline, "series=1 x=200"), "y_model", 800, 1e-9);
}

Test(plot, no_line_joins_runs_that_differ_in_another_setting) {
    const char *store = padding_store(), *name = "round-us-by-draft-length";
    STORE_RUN(store, .draft_length = 1, .device = "Slow card", .slowdown = 3);
    STORE_RUN(store, .draft_length = 2, .device = "Slow card", .slowdown = 3);
    assert_status(plot_svg(store, "--y", "round_us"), 0);
    assert_figure(find_row(figure_data(name), "device_name='Slow card' x=1"), "panel", 2, 0);
    assert_contains(figure_text(name, "svg"), "device: Slow card");
    assert_contains(figure_text(name, "svg"), "round time (µs)");

    assert_status(plot_svg(store, "--y", "round_us", "--by", "device_name,padding"), 0);
    const json_t *drawn = find_row(figure_data(name), "device_name='Slow card' x=1");
    assert_figure(drawn, "panel", 1, 0);
    assert_figure(drawn, "series", 3, 0);
}

Test(plot, more_series_than_styles_go_on_to_another_page) {
    const char *store = scratch_path("store");
    for (int length = 1; length <= MAX_SERIES + 1; length++)
        STORE_RUN(store, .draft_length = length, .traces = 4);
    assert_status(plot_svg(store, "--x", "category", "--by", "draft_length"), 0);
    cr_assert_eq(json_array_size(figure_data("acceptance-length-by-category")), 2 * MAX_SERIES);
    cr_assert_eq(json_array_size(figure_data("acceptance-length-by-category-2")), 2);
}

Test(plot, a_figure_of_too_many_pages_is_refused_with_advice) {
    const char *store = scratch_path("store");
    for (int i = 0; i <= MAX_PAGES * MAX_SERIES; i++) {
        char *settings = string_format("{\"seed\": %d}", i);
        STORE_RUN(store, .traces = 1, .tokens = 2, .settings = settings);
        free(settings);
    }
    Outcome outcome = plot_svg(store, "--y", "round_us");
    assert_status(outcome, 2);
    assert_contains(outcome.err, "would fill more than 12 pages");
}

Test(plot, what_is_not_the_real_thing_says_so_in_figure_and_data) {
    const char *store = scratch_path("store"), *name = "estimated-full-round-us-by-draft-length";
    STORE_RUN(store, .draft_length = 2, .facts = "{\"layers\": 2, \"full_layers\": 8}",
              .settings = "{\"weights\": \"synthetic\", \"acceptance\": \"scripted\"}");
    Outcome outcome = plot(store, "--format", "svg");
    cr_assert_null(strstr(outcome.out, "acceptance-by"));
    assert_contains(figure_text("round-by-phase", "svg"), "synthetic weights; scripted acceptance");
    assert_contains(figure_text("round-by-phase", "csv"), "synthetic; scripted; fewer-layers");
    assert_status(plot_svg(store, "--y", "estimated_full_round_us", "--columns", "2"), 0);
    assert_contains(figure_text(name, "svg"), "Estimated from fewer layers");
}

Test(plot, users_names_stay_text) {
    const char *names[][2] = {{"=`touch ran`", "=`touch ran`"},
                              {"a\\'@name \"q\"1", "a\\'@name \"q\"1"},
                              {"50%d a_b^c {/x}", "50%d a_b^c {/x}"},
                              {"<b>&#x41;&amp;]]>", "&lt;b>&amp;\u2060#x41;&amp;amp;]]\u2060>"},
                              {"\n1,1,9,9 $x\\U+221E", "\\x0a1,1,9,9 $x\\U+221E"},
                              {"数学 é#\xef\xbf\xbf", "数学 é#\ufffd"}};
    const char *store = scratch_path("store"), *name = "acceptance-length-by-category";
    for (size_t i = 0; i < COUNT_OF(names); i++)
        STORE_RUN(store, .draft_length = (int)i + 1, .traces = 4, .category = names[i][0]);
    assert_status(plot(store, "--x", "category", "--columns", "2"), 0);
    assert_status(plot_svg(store, "--by", "category"), 0);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_contains(figure_text(name, "svg"), names[i][1]);
        assert_contains(figure_text("acceptance-length-by-draft-length", "svg"), names[i][1]);
    }
    cr_assert(!file_exists(scratch_path(FOLDER "/ran")));
    assert_contains(figure_text(name, "csv"), ",'=`touch ran`,");
    cr_assert_null(strstr(figure_text(name, "csv"), "\n1,1,9,9"));
    const char *parse = "import sys, xml.dom.minidom as m; m.parse(sys.argv[1])";
    assert_status(
        run_program((const char *const[]){"python3", "-c", parse, figure_path(name, "svg"), NULL}),
        0);
}

Test(plot, a_character_that_no_font_has_is_kept_out_of_pdf_and_png) {
    const char *store = scratch_path("store"), *name = "acceptance-by-category";
    STORE_RUN(store, .draft_length = 1, .traces = 4, .category = "\\\U000DFFFDé");
    Outcome outcome = plot(store, "--only", name);
    assert_status(outcome, 0);
    assert_contains(outcome.err, "no installed font has '\U000DFFFD'");
    assert_contains(figure_text(name, "gp"), "lacking = \"\U000DFFFD\"");
    assert_contains(figure_text(name, "svg"), "\\\U000DFFFDé");
}

Test(plot, the_script_redraws_from_edited_data_wherever_the_folder_is) {
    const char *name = "speedup-by-draft-length";
    assert_status(plot_svg(padding_store(), "--only", name), 0);
    const char *before = figure_text(name, "svg"), *moved = scratch_path("it's `moved`");
    cr_assert_eq(rename(scratch_path(FOLDER), moved), 0);
    const char *redraw =
        "cd \"$1\" && sed -i '$d' \"$2.csv\" && gnuplot \"$2.gp\" && cat \"$2.svg\"";
    Outcome outcome =
        run_program((const char *const[]){"sh", "-c", redraw, "sh", moved, name, NULL});
    assert_status(outcome, 0);
    cr_assert_str_empty(outcome.err);
    assert_contains(outcome.out, "padded_stale");
    cr_assert_lt(strlen(outcome.out), strlen(before));
}

Test(plot, without_gnuplot_the_data_and_scripts_are_still_written) {
    const char *store = padding_store();
    setenv("PATH", scratch_path("nowhere"), 1);
    Outcome outcome = plot(store, "--columns", "1");
    assert_status(outcome, 3);
    assert_contains(outcome.err, "gnuplot-nox");
    cr_assert(file_exists(figure_path("round-by-phase", "gp")));
}

Test(plot, bad_flags_are_named_and_nothing_is_written) {
    const char *store = padding_store();
    const char *cases[][3] = {{"--y", "acceptance_lenght", "acceptance_length"},
                              {"--y", "padding", "no run has a number"},
                              {"--x", "nothing", "--x: no setting"},
                              {"--x", "median_us", "has no part"},
                              {"--by", "paddding", "--by: no setting"},
                              {"--only", "roofline", "but have acceptance-by-draft-length"},
                              {"--baseline", "padding=unpadded", "no baseline"},
                              {"--format", "gif", "pdf, svg or png"},
                              {"--columns", "3", "--columns"},
                              {"--width", "240", "0.5 to 30 inches"},
                              {"--height", "2ft", "--height takes"},
                              {"--font-size", "30", "needs a --width"},
                              {"--font", "Times,9", "--font-size"},
                              {"--venue", "nature", "not one of acm"},
                              {"--name", "padded", "OLD=NEW"},
                              {"--y", "speedup,speedup", "twice"},
                              {"--where", "draft_length=9", "none of the 5 runs"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = plot(store, cases[i][0], cases[i][1]);
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][2]);
    }
    cr_assert(!folder_exists(scratch_path(FOLDER)));
}
