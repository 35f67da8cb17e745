#include "analysis/report/caveats.h"
#include "analysis/report/filter.h"
#include "analysis/stats/metrics.h"
#include "analysis/stats/summary.h"
#include "base/file.h"
#include "base/io/sheet.h"
#include "sim/engine/tables.h"
#include "tests/support/made_up_runs.h"

TestSuite(results, .timeout = 120);

// Two traces at K = 2: one accepts 2 and 0 and then takes a plain step, the other accepts 1.
static json_t *small_summary(const char *rule) {
    Record record;
    record_init(&record);
    json_object_update_new(record.settings,
                           json_pack("{si ss}", "draft_length", 2, "acceptance", rule));
    json_put_real(record.facts, "flops_per_s", 1e12);
    json_object_update_new(record.facts, json_pack("{sf si si}", "bandwidth_bytes_per_s", 1e9,
                                                   "layers", 2, "full_layers", 6));
    const TraceRow traces[] = {{.id = "a",
                                .category = "x",
                                .output_tokens = 6,
                                .first_token_s = 0.010,
                                .finish_s = 0.060,
                                .scored_tokens = 6,
                                .argmax_tokens = 3,
                                .logprob = -12,
                                .excess_surprise = 99},
                               {.id = "b",
                                .output_tokens = 2,
                                .temperature = 1,
                                .arrival_s = 0.005,
                                .first_token_s = 0.035,
                                .finish_s = 0.055,
                                .scored_tokens = 2,
                                .argmax_tokens = 2,
                                .logprob = -4,
                                .excess_surprise = 1}};
    const RoundRow rounds[] = {{.trace = 0, .drafted = 2, .accepted = 2, .lenient = 1},
                               {.trace = 1, .drafted = 1, .accepted = 1},
                               {.trace = 0, .drafted = 2},
                               {.trace = 0}};
    const StepRow steps[] = {{.kind = "prefill",
                              .requests = 2,
                              .tokens = 2,
                              .rows = 99,
                              .prefill_rows = 50,
                              .prefill_flops = 3e8,
                              .total_us = 1000},
                             {.kind = "decode",
                              .requests = 2,
                              .context_tokens = 50,
                              .tokens = 4,
                              .rows = 12,
                              .padding_rows = 1,
                              .experts_touched = 6,
                              .floor_bytes = 5e4,
                              .verify_us = 60,
                              .total_us = 100},
                             {.kind = "decode",
                              .requests = 1,
                              .context_tokens = 40,
                              .tokens = 2,
                              .rows = 8,
                              .filler_rows = 4,
                              .experts_touched = 4,
                              .floor_bytes = 5e4,
                              .verify_us = 140,
                              .total_us = 300}};
    Table *table = record_add_table(&record, &trace_schema);
    for (size_t i = 0; i < COUNT_OF(traces); i++) table_append(table, &trace_schema, &traces[i]);
    table = record_add_table(&record, &round_schema);
    for (size_t i = 0; i < COUNT_OF(rounds); i++) table_append(table, &round_schema, &rounds[i]);
    table = record_add_table(&record, &step_schema);
    for (size_t i = 0; i < COUNT_OF(steps); i++) table_append(table, &step_schema, &steps[i]);
    json_t *summary = summarise(&record);
    record_free(&record);
    return summary;
}

Test(results, every_figure_of_a_run_small_enough_to_work_out) {
    static const struct {
        const char *name;
        double value;
    } expected[] = {{"num_rounds", 4},
                    {"num_drafts", 3},
                    {"num_draft_tokens", 5},
                    {"num_accepted_tokens", 3},
                    {"acceptance_length", 2},
                    {"acceptance_rate", 0.6},
                    {"tokens_per_round", 1.5},
                    {"lenient_share", 1 / 6.0},
                    {"logprob_per_token", -2},
                    {"argmax_share", 5 / 8.0},
                    {"greedy_argmax_share", 0.5},
                    {"excess_surprise", 0.5},
                    {"decode_steps", 2},
                    {"mean_batch", 1.5},
                    {"max_batch", 2},
                    {"mean_context", 30},
                    {"wasted_row_share", 0.25},
                    {"prefill_rows", 0},
                    {"experts_touched", 5},
                    {"round_us", 200},
                    {"round_p90_us", 280},
                    {"verify_us", 100},
                    {"floor_us", 50},
                    {"floor_ratio", 4},
                    {"decode_tokens_per_s", 15000},
                    {"tokens_per_s", 8 / 1400e-6},
                    {"prefill_tokens_per_s", 50000},
                    {"prefill_flops_share", 0.3},
                    {"estimated_full_round_us", 400},
                    {"estimated_full_decode_tokens_per_s", 7500},
                    {"ttft_p50_ms", 20},
                    {"ttft_p90_ms", 28},
                    {"tpot_mean_ms", 15}};
    json_t *summary = small_summary("typical");
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        double got = json_real_or(summary, expected[i].name, NAN);
        cr_assert(fabs(got - expected[i].value) < 1e-6, "%s is %g", expected[i].name, got);
        cr_assert_not_null(metric_find(expected[i].name), "%s", expected[i].name);
    }
    json_t *positions = json_pack("[ii]", 2, 1);
    cr_assert(json_equal(json_object_get(summary, "accepted_per_position"), positions));
    json_decref(positions);
    const json_t *second = json_array_get(json_object_get(summary, "by_category"), 1);
    cr_assert_str_eq(json_text_or(second, "category", ""), "(none)");
    assert_figure(second, "num_draft_tokens", 1, 0);
    json_decref(summary);
}

Test(results, speedup_is_over_the_plain_run_of_the_same_settings_device_and_build) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .settings = "{\"batch_size\": 2}", .slowdown = 3);
    STORE_RUN(store, .device = "Slow card", .slowdown = 5);
    STORE_RUN(store, .draft_length = 0);
    STORE_RUN(store, .draft_length = 2, .rate = 1, .tokens = 61, .padding = "unpadded");
    STORE_RUN(store, .draft_length = 3, .build = "second");
    STORE_RUN(store, .draft_length = 4, .traces_hash = "other");
    Results results = load_results(store);
    assert_figure(results.items[2].row, "acceptance_length", 1, 0);
    assert_figure(results.items[2].row, "speedup", 1, 0);
    assert_figure(results.items[3].row, "speedup", 3 / 1.2, 1e-9);
    cr_assert_null(json_object_get(results.items[4].row, "speedup"));
    cr_assert_null(json_object_get(results.items[5].row, "speedup"));
    results_free(&results);
}

Test(results, repeats_fold_into_a_mean_with_an_interval) {
    const char *store = scratch_path("store");
    for (int i = 2; i >= 0; i--)
        STORE_RUN(store, .draft_length = 2, .repeat = i, .slowdown = 0.9 + 0.1 * i, .seed = i == 2);
    Results results = load_results(store);
    const json_t *row = results.items[0].row;
    cr_assert(results.count == 1 && json_int_or(results.items[0].run.identity, "repeat", -1) == 0);
    assert_figure(row, "num_repeats", 3, 0);
    assert_figure(row, "round_us", 1200, 1e-6);
    assert_figure(row, "round_us_high", 1200 + 4.302653 * 120 / sqrt(3), 1e-3);
    assert_contains(json_string_value(json_array_get(json_object_get(row, "warnings"), 0)),
                    "counts differ between repeats");
    results_free(&results);
}

Test(results, the_newest_build_wins_unless_another_is_asked_for) {
    const char *store = scratch_path("store");
    STORE_RUN(store, .draft_length = 1, .build = "zulu");
    STORE_RUN(store, .draft_length = 2, .build = "zulu");
    STORE_RUN(store, .draft_length = 1, .build = "alpha");
    const struct {
        BuildChoice choice;
        const char *builds;
    } cases[] = {{{0}, "alpha zulu "},
                 {{.build = "zu"}, "zulu zulu "},
                 {{.all_builds = true}, "zulu alpha zulu "}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        Results results = {0};
        Error err = {0};
        assert_ok(results_load(&results, store, cases[i].choice, &err), err);
        Text builds = {0};
        for (size_t j = 0; j < results.count; j++)
            text_printf(&builds, "%s ", json_text_or(results.items[j].row, "build", ""));
        cr_assert_str_eq(text_string(&builds), cases[i].builds);
        text_free(&builds);
        results_free(&results);
    }
}

Test(results, labels_and_warnings_appear_exactly_when_due) {
    static const char *const cases[][3] = {
        {"{\"weights\": \"checkpoint\", \"tensor_parallel\": 1, \"layers_run\": 4, "
         "\"full_layers\": 4}",
         "", ""},
        {"{\"weights\": \"synthetic\", \"acceptance\": \"scripted\"}", "synthetic; scripted", ""},
        {"{\"tensor_parallel\": 8, \"layers_run\": 4, \"full_layers\": 61}",
         "one-rank; fewer-layers", ""},
        {"{\"length_only\": 1, \"drafter_only\": 1}", "length-only; drafter-only", ""},
        {"{\"acceptance\": \"typical\", \"mode\": \"live\", \"excess_surprise\": 2}", "lossy", ""},
        {"{\"steady_steps\": 8, \"draft_length\": 3}", "recycled", ""},
        {"{\"steady_steps\": 8, \"draft_length\": 3, \"acceptance\": \"scripted\"}", "scripted",
         ""},
        {"{\"steady_steps\": 8, \"draft_length\": 0}", "", ""},
        {"{\"batch_size\": 16, \"max_batch\": 3, \"drafter_only\": 1}", "drafter-only", ""},
        {"{\"excess_surprise\": 0.05, \"greedy_argmax_share\": 0.98}", "", ""},
        {"{\"excess_surprise\": 2}", "", "by 2.0 nats"},
        {"{\"greedy_argmax_share\": 0.4}", "", "only 40%"},
        {"{\"batch_size\": 16, \"max_batch\": 16, \"mean_batch\": 15}", "", ""},
        {"{\"batch_size\": 16, \"max_batch\": 15, \"mean_batch\": 14}", "", "too few traces"},
        {"{\"batch_size\": 16, \"max_batch\": 16, \"mean_batch\": 9}", "", "too few traces"},
        {"{\"batch_size\": 16, \"max_batch\": 3, \"has_arrivals\": 1}", "", ""},
        {"{\"batch_size\": 16, \"max_batch\": 3, \"steps_short_of_pages\": 7}", "",
         "a full cache"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *row = json_loads(cases[i][0], 0, NULL);
        caveats_add(row);
        Text labels = {0}, warnings = {0};
        value_write(&labels, json_object_get(row, "labels"));
        value_write(&warnings, json_object_get(row, "warnings"));
        cr_assert_str_eq(text_string(&labels), cases[i][1]);
        cr_assert_eq(warnings.length > 0, cases[i][2][0] != '\0', "%s", cases[i][0]);
        assert_contains(text_string(&warnings), cases[i][2]);
        text_free(&labels);
        text_free(&warnings);
        json_decref(row);
    }
}

Test(results, conditions_as_people_type_them) {
    json_t *row =
        json_pack("{si sf ss ss s[ss]}", "draft_length", 3, "top_p", 0.9, "padding", "padded",
                  "device_name", "NVIDIA H100, PCIe", "labels", "synthetic", "scripted");
    const char *accepted[] = {"draft_length=3",
                              " Draft_Length == 3.0 ",
                              "draft_length=1,3",
                              "draft_length=2..4",
                              "draft_length>=3 and top_p<1",
                              "padding=unpadded, PADDED,top_p=0.9",
                              "padding!=unpadded draft_length<=3",
                              "device_name='NVIDIA H100, PCIe'",
                              "labels=scripted"};
    const char *rejected[] = {
        "draft_length>3",       "draft_length<3", "draft_length=4..5",
        "padding=padded_stale", "padding>1",      "padding=padded and top_p=1",
        "labels!=scripted",     "speedup>0",      "draft_length=three"};
    const char *refused[] = {"",
                             "padded",
                             "padding=",
                             "=3",
                             "draft_length>x",
                             "draft_length<1,2",
                             "padding='padded",
                             "padding='a'b",
                             "padding=a,"};
    Error err = {0};
    for (size_t i = 0; i < COUNT_OF(accepted) + COUNT_OF(rejected); i++) {
        const char *text = i < COUNT_OF(accepted) ? accepted[i] : rejected[i - COUNT_OF(accepted)];
        Filter filter = {0};
        assert_ok(filter_add(&filter, text, &err), err);
        cr_assert_eq(filter_accepts(&filter, row), i < COUNT_OF(accepted), "%s", text);
        filter_free(&filter);
    }
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        Filter filter = {0};
        cr_assert_not(filter_add(&filter, refused[i], &err), "%s", refused[i]);
        filter_free(&filter);
    }
    json_decref(row);
}

Test(results, the_manual_defines_every_figure) {
    Text manual = {0};
    Error err = {0};
    assert_ok(file_read("docs/analysis.md", 1 << 20, &manual, &err), err);
    for (size_t i = 0; metric_at(i); i++) {
        const char *quoted = keep_until_exit(string_format("`%s`", metric_at(i)->name));
        cr_expect_not_null(strstr(manual.data, quoted), "%s", quoted);
    }
    text_free(&manual);
}

Test(results, scattered_repeats_give_no_negative_time) {
    const char *store = scratch_path("store");
    for (int repeat = 0; repeat < 2; repeat++) {
        STORE_RUN(store, .draft_length = 0, .repeat = repeat);
        STORE_RUN(store, .draft_length = 3, .repeat = repeat, .slowdown = 1 + repeat);
    }
    Results results = load_results(store);
    const json_t *row = results.items[1].row;
    assert_figure(row, "draft_length", 3, 0);
    assert_figure(row, "round_us_low", 0, 0);
    assert_figure(row, "speedup_low", 0, 0);
    results_free(&results);
}
