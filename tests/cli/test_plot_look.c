#include "tests/cli/plotting.h"

#include <sys/stat.h>

TestSuite(plot_look, .timeout = 240);

static const char *shell_in_folder(const char *script, const char *name) {
    Outcome outcome = run_program(
        (const char *const[]){"sh", "-ec", script, "sh", scratch_path(FOLDER), name, NULL});
    assert_status(outcome, 0);
    cr_assert_str_empty(outcome.err);
    return outcome.out;
}

// Every text of the SVG lies on the page, and none on another, at half an em for each character.
static const char no_text_collides[] =
    "import re, sys, xml.dom.minidom as m\n"
    "svg = m.parse(sys.argv[1]).documentElement\n"
    "width, height = (float(svg.getAttribute(a)) for a in ('width', 'height'))\n"
    "boxes = []\n"
    "for text in svg.getElementsByTagName('text'):\n"
    "    g, words = text.parentNode, re.sub('<[^>]*>', '', text.toxml()).strip()\n"
    "    if not words: continue\n"
    "    x, y = map(float, re.findall('[-0-9.]+', g.getAttribute('transform'))[:2])\n"
    "    em = float(g.getAttribute('font-size')); span = 0.45 * em * len(words)\n"
    "    lead = span * {'start': 0, 'middle': 0.5, 'end': 1}[g.getAttribute('text-anchor')]\n"
    "    box = (x - lead, y - 0.7 * em, x - lead + span, y)\n"
    "    if 'rotate' in g.getAttribute('transform'):\n"
    "        box = (x - 0.7 * em, y - lead, x, y - lead + span)\n"
    "    assert 0 <= box[0] and box[2] <= width and 0 <= box[1] and box[3] <= height, words\n"
    "    for other, name in boxes:\n"
    "        apart = any(box[i] >= other[i + 2] or other[i] >= box[i + 2] for i in (0, 1))\n"
    "        assert apart, (words, name)\n"
    "    boxes.append((box, words))\n"
    "assert len(boxes) > 10\n";

Test(plot_look, a_script_lays_itself_out_again_for_another_size_or_font) {
    const char *names[] = {"acceptance-by-draft-length", "round-by-phase"};
    const char *edits[] = {"s/font_size = 7.5/font_size = 13/",
                           "s/^width = [0-9]*; height = 0/width = 140; height = 330/",
                           "s/^width = [0-9]*; height = 0/width = 700; height = 130/"};
    const char *store = padding_store();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_status(plot_svg(store, "--only", names[i]), 0);
        const char *original = figure_text(names[i], "svg");
        for (size_t j = 0; j < COUNT_OF(edits); j++) {
            char *redraw =
                string_format("cd \"$1\"; sed '%s' \"$2.gp\" > x.gp; gnuplot x.gp", edits[j]);
            shell_in_folder(keep_until_exit(redraw), names[i]);
            cr_assert_str_neq(figure_text(names[i], "svg"), original);
            assert_status(run_program((const char *const[]){"python3", "-c", no_text_collides,
                                                            figure_path(names[i], "svg"), NULL}),
                          0);
        }
    }
}

Test(plot_look, size_font_names_and_small_print_are_the_users_choice) {
    const char *store = padding_store(), *name = "acceptance-by-draft-length";
    assert_status(plot_svg(store, "--only", name, "--venue", "ICML"), 0);
    assert_contains(figure_text(name, "svg"), "width=\"468\"");
    assert_contains(figure_text(name, "svg"), "Times");
    assert_contains(figure_text(name, "svg"), "if independent");
    Outcome outcome = plot_svg(store, "--only", name, "--width", "7.62cm", "--height", "2",
                               "--font", "No Such Font", "--no-notes", "--no-guides", "--name",
                               "padded_stale=K=3 {bug", "--name", "draft_length=drafts", "--name",
                               "acceptance_length=tau", "--name", "paded=x");
    assert_status(outcome, 0);
    assert_contains(outcome.err, "nothing shown is called 'paded'");
    assert_contains(outcome.err, "No Such Font is not installed");
    const char *svg = figure_text(name, "svg");
    const char *present[] = {"width=\"432\" height=\"288\"", ">K=3 {bug<", ">drafts<", ">tau<"};
    const char *absent[] = {"padded_stale", "Made-up card", "if independent"};
    for (size_t i = 0; i < COUNT_OF(present); i++) assert_contains(svg, present[i]);
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        cr_assert_null(strstr(svg, absent[i]), "%s", absent[i]);
    assert_contains(plot_svg(store, "--only", name, "--height", "0.6in").err,
                    "does not fit its height");
}

Test(plot_look, figures_of_one_unit_are_series_and_others_are_panels) {
    const char *store = padding_store(), *name = "round-us-and-verify-us-by-draft-length";
    assert_status(plot_svg(store, "--y", "round_us,verify_us", "--where", "padding=padded"), 0);
    const json_t *drawn = find_row(figure_data(name), "series_name=verify x=3");
    assert_figure(drawn, "y", 0.8 * (PLAIN_STEP_US + 3 * US_PER_DRAFT), 1e-6);
    assert_figure(drawn, "panel", 1, 0);
    assert_status(plot_svg(store, "--y", "speedup", "--y", "round_us"), 0);
    drawn = find_row(figure_data("speedup-and-round-us-by-draft-length"),
                     "figure=round_us series_name=padded x=1");
    assert_figure(drawn, "panel", 2, 0);
    cr_assert_str_eq(json_text_or(drawn, "y_label", ""), "round time (µs)");
}

Test(plot_look, rounds_with_no_draft_few_traces_and_bad_times_are_in_the_figure) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 0, .traces = 8, .stall_every = 10);
    STORE_RUN(store, .draft_length = 3, .traces = 8);
    STORE_RUN(store, .draft_length = 3, .traces = 8, .padding = "padded_stale", .silent_after = 20);
    Outcome outcome = plot(store, "--format", "svg", "--width", "20in");
    assert_status(outcome, 0);
    assert_contains(outcome.err, "fewer than 16 traces");
    const char *names[] = {"acceptance-by-draft-length", "acceptance-by-category",
                           "acceptance-change-by-padding"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_contains(figure_text(names[i], "svg"), "tokens per round");
        assert_contains(figure_text(names[i], "svg"), "fewer than 16 traces");
        cr_assert_null(strstr(figure_text(names[i], "svg"), "unsteady"));
    }
    assert_contains(figure_text("acceptance-by-position", "svg"),
                    "leaves out rounds with no draft");
    assert_status(plot_svg(store, "--only", "speedup-by-draft-length", "--no-notes"), 0);
    assert_contains(figure_text("speedup-by-draft-length", "svg"), "With unsteady times");
}

Test(plot_look, a_picture_that_was_cut_short_is_an_error_and_is_removed) {
    const char *store = padding_store(), *name = "round-by-phase";
    const char *formats[] = {"pdf", "svg", "png"};
    // As gnuplot on a full disk: it writes a part, and exits with 0.
    const char *cutter = scratch_write("gnuplot", "#!/bin/sh\nPATH=${PATH#*:}\ngnuplot \"$@\"\n"
                                                  "truncate -c -s -100 *.pdf *.svg *.png\n");
    cr_assert_eq(chmod(cutter, 0755), 0);
    setenv("PATH", keep_until_exit(string_format("%s:%s", scratch_path(""), getenv("PATH"))), 1);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        Outcome outcome = plot(store, "--only", name, "--format", formats[i]);
        assert_status(outcome, 3);
        assert_contains(outcome.err, "did not write all of");
        cr_assert(!file_exists(figure_path(name, formats[i])));
    }
}

Test(plot_look, it_replaces_its_own_files_and_pages_but_no_users_table) {
    const char *store = scratch_path("store"), *name = "acceptance-length-by-category";
    for (int length = 1; length <= MAX_SERIES + 1; length++)
        STORE_RUN(store, .draft_length = length, .traces = 4);
    assert_status(plot_svg(store, "--x", "category"), 0);
    const char *second = figure_path("acceptance-length-by-category-2", "svg");
    assert_status(plot_svg(store, "--x", "category", "--by", "draft_length"), 0);
    cr_assert(file_exists(second));
    assert_status(plot_svg(store, "--x", "category", "--where", "draft_length<3"), 0);
    cr_assert(!file_exists(second));

    const char *mine = "id,prompt\n", *traces = scratch_write(FOLDER "/traces.csv", mine);
    scratch_write(FOLDER "/acceptance-length-by-category.csv", mine);
    assert_contains(plot_svg(store, "--x", "category").err, "not written by 'specsim plot'");
    assert_status(run_specsim("export", store, "-o", scratch_path(FOLDER)), 2);
    cr_assert_str_eq(figure_text(name, "csv"), mine);
    cr_assert_str_eq(read_whole(traces), mine);
}
