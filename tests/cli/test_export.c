#include "base/file.h"
#include "tests/support/csv.h"
#include "tests/support/made_up_runs.h"
#include "tests/support/program.h"

TestSuite(export, .timeout = 120);

#define AWKWARD_NAME "=`a`_%<b>,\"c\"\n"

static double sum_of(const json_t *rows, const char *key) {
    double sum = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        sum += json_real_or(json_array_get(rows, i), key, NAN);
    return sum;
}

Test(export, the_tables_hold_every_repeat_and_add_up_to_the_report) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 1, .traces = 4, .with_kernels = true);
    STORE_RUN(store, .draft_length = 3, .traces = 4);
    STORE_RUN(store, .draft_length = 3, .traces = 4, .repeat = 1, .slowdown = 2);
    assert_status(run_specsim("export", store, "-o", scratch_path("out")), 0);

    Results results = load_results(store);
    assert_close(sum_of(parse_csv(read_whole(scratch_path("out/rounds.csv"))), "accepted"),
                 json_real_or(results.items[0].row, "num_accepted_tokens", NAN) +
                     2 * json_real_or(results.items[1].row, "num_accepted_tokens", NAN),
                 0);
    results_free(&results);
    const json_t *steps = parse_csv(read_whole(scratch_path("out/steps.csv")));
    assert_figure(find_row(steps, "draft_length=3 repeat=1 step=0"), "total_us", 2 * PREFILL_US, 0);
    const json_t *kernels = parse_csv(read_whole(scratch_path("out/kernels.csv")));
    assert_figure(find_row(kernels, "kernel=norm"), "draft_length", 1, 0);
}

Test(export, names_stay_text_and_labels_come_along) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 2, .traces = 2, .category = AWKWARD_NAME,
              .settings = "{\"acceptance\": \"scripted\"}");
    Outcome outcome = run_specsim("export", store, "--table", "rounds", "-o", "-");
    assert_status(outcome, 0);
    const json_t *round = find_row(parse_csv(outcome.out), "trace_id=trace-1 position=10");
    cr_assert_str_eq(json_text_or(round, "category", ""), "'" AWKWARD_NAME);
    cr_assert_str_eq(json_text_or(round, "labels", ""), "scripted");
}

Test(export, a_setting_gives_way_to_a_column_of_its_name) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .traces = 1, .settings = "{\"temperature\": 1}");
    STORE_RUN(store, .traces = 1, .settings = "{\"temperature\": 2}");
    Outcome outcome = run_specsim("export", store, "--table", "traces", "-o", "-");
    assert_figure(find_row(parse_csv(outcome.out), "run_temperature=2"), "temperature", 0.7, 0);
}

Test(export, a_timeline_has_every_step_in_order_with_no_overlap) {
    const char *store = scratch_path("store");
    const char *id = STORE_RUN(store, .draft_length = 2, .rate = 1, .traces = 3, .tokens = 31,
                               .slowdown = 1.0 / 3, .category = AWKWARD_NAME,
                               .settings = "{\"weights\": \"synthetic\"}");
    STORE_RUN(store, .draft_length = 0);
    Outcome outcome = run_specsim("export", store, id, "--timeline", "-o", "-");
    assert_status(outcome, 0);
    json_t *trace = json_loads(outcome.out, 0, NULL), *event;
    cr_assert_not_null(trace);
    double free_from[3] = {0};
    size_t index, slices[3] = {0}, begun = 0, ended = 0;
    json_array_foreach(json_object_get(trace, "traceEvents"), index, event) {
        const char *type = json_text_or(event, "ph", "");
        begun += string_equals(type, "b");
        ended += string_equals(type, "e");
        if (!string_equals(type, "X")) continue;
        int64_t track = json_int_or(event, "tid", 0);
        cr_assert_geq(json_real_or(event, "ts", NAN), free_from[track]);
        free_from[track] = json_real_or(event, "ts", NAN) + json_real_or(event, "dur", NAN);
        slices[track]++;
    }
    cr_assert(slices[1] == 3 * (1 + 10) && slices[2] == slices[1] && begun == 6 && ended == 6);
    assert_close(free_from[1], PREFILL_US + 10 * (PLAIN_STEP_US + 2 * US_PER_DRAFT), 0.125);
    assert_contains(outcome.out, "draft_length=2 on Made-up card (synthetic)");
    json_decref(trace);
}

Test(export, what_cannot_be_exported_is_explained) {
    const char *store = scratch_path("store"), *out = scratch_path("out");
    STORE_RUN(store, .draft_length = 2, .untimed = true);
    const char *cases[][3] = {{"--table=kernels", out, "but have traces, rounds"},
                              {"--timeline", out, "no run has timed steps"},
                              {"xyz", out, "0 runs have an id"},
                              {"--build=all", "-", "prints one thing, not 2"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Outcome outcome = run_specsim("export", store, cases[i][0], "-o", cases[i][1]);
        assert_status(outcome, 2);
        assert_contains(outcome.err, cases[i][2]);
    }
    cr_assert(!folder_exists(out));
    assert_status(run_specsim("export", store, "-o", scratch_write("a file", "")), 3);
}
