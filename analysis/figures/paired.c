#include "analysis/figures/catalogue.h"

#include "analysis/compare/compare.h"
#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"

#include <math.h>

// A strategy's baseline is the first of its values that was run.
static const struct {
    const char *setting, *values[2];
    bool changes_counts, changes_time;
} strategies[] = {
    {"padding", {"unpadded", "padded"}, .changes_counts = true, .changes_time = true},
    {"fault", {"none"}, .changes_counts = true},
    {"drafter", {"mtp", "draft_model"}, .changes_counts = true, .changes_time = true},
    {"acceptance", {"exact", "rejection"}, .changes_counts = true},
    {"dtype", {"fp32"}, .changes_counts = true, .changes_time = true},
    {"attention", {"absorbed", "merged"}, .changes_time = true},
    {"query_len", {"varlen", "uniform"}, .changes_time = true},
    {"planner", {"query_aware"}, .changes_time = true},
    {"decode_kernel", {"auto"}, .changes_time = true},
    {"cuda_graph", {"on"}, .changes_time = true},
};

typedef struct {
    const char *name, *label, *interval, *figure;
    double unchanged;
    Estimate (*of)(const Comparison *comparison);
} Measure;

static Estimate acceptance_change(const Comparison *comparison) {
    if (row_has_label(comparison->candidate->row, "synthetic")) return (Estimate){NAN, NAN, NAN};
    return estimate_scaled(comparison->length.change.estimate, 100);
}

static Estimate tokens_change(const Comparison *comparison) {
    if (row_has_label(comparison->candidate->row, "synthetic")) return (Estimate){NAN, NAN, NAN};
    return estimate_scaled(comparison->tokens.change.estimate, 100);
}

static Estimate time_ratio(const Comparison *comparison) {
    return ratio_of_change(comparison->time.estimate);
}

static const Measure counts = {
    "acceptance-change", "change in acceptance length (%)", "paired traces", "acceptance_length", 0,
    acceptance_change};
static const Measure tokens = {.figure = "tokens_per_round", .of = tokens_change};
static const Measure times = {
    "time-ratio", "time over the baseline's (×)", "repeats", "round_us", 1, time_ratio};

// The first comparison of each run that has the measure, by the run's id.
static json_t *first_comparisons(const Comparisons *all, const Measure *measure) {
    json_t *indices = json_object();
    for (size_t i = all->count; i-- > 0;) {
        const Comparison *item = &all->items[i];
        if (!isfinite(measure->of(item).value)) continue;
        json_put_int(indices, json_text_or(item->baseline->row, "id", ""), (int64_t)i);
        json_put_int(indices, json_text_or(item->candidate->row, "id", ""), (int64_t)i);
    }
    return indices;
}

// The baselines are a series too, in the results' order, so that colours match the other figures.
static void add_changes(Chart *chart, const Results *results, const Comparisons *all,
                        const Measure *measure) {
    json_t *indices = first_comparisons(all, measure);
    for (const Result *result = results->items; result < results->items + results->count;
         result++) {
        int64_t index = json_int_or(indices, json_text_or(result->row, "id", ""), -1);
        if (index < 0) continue;
        const Comparison *item = &all->items[index];
        bool is_candidate = item->candidate->row == result->row;
        ChartPoint *point =
            chart_add(chart, result,
                      is_candidate ? measure->of(item) : (Estimate){measure->unchanged, NAN, NAN});
        json_put_text(point->keys, FIGURE_KEY, measure->figure);
    }
    json_decref(indices);
}

static bool any_tests_tokens(const Comparisons *all) {
    for (size_t i = 0; i < all->count; i++) {
        if (all->items[i].tests_tokens) return true;
    }
    return false;
}

static char *baseline_remark(const Comparisons *all, const Filter *baseline) {
    json_t *keys = json_object();
    for (size_t i = 0; i < baseline->count; i++) json_put_bool(keys, filter_key(baseline, i), true);
    Text remark = {0};
    text_append(&remark, "Baseline: ");
    result_describe(all->items[0].baseline, keys, &remark);
    text_append(&remark, ".");
    json_decref(keys);
    return text_take(&remark);
}

static void offer_changes(const Results *results, const Comparisons *all, const Filter *baseline,
                          const Measure *measure, Charts *charts) {
    const char *key = filter_key(baseline, 0);
    char *name = string_format("%s-by-%s", measure->name, key);
    Chart chart = chart_new(name, CHART_LINES, key, string_copy(measure->label));
    free(name);
    chart.interval = measure->interval;
    chart.is_paired = true;
    chart.reference = measure->unchanged;
    chart.logarithmic = chart.timed = measure == &times;
    chart.remark = baseline_remark(all, baseline);
    add_changes(&chart, results, all, measure);
    if (measure == &counts && any_tests_tokens(all)) {
        add_changes(&chart, results, all, &tokens);
        chart_part_figures(&chart, "change (%)");
    }
    const char *x = usual_x(&chart);
    chart_set_x(&chart, chart_values(&chart, x) > 1 ? x : key);
    if (!string_equals(chart.x, key)) chart.series = string_copy(key);
    charts_offer(charts, &chart, 1);
}

static bool offer_pairs(const Results *results, const Pairs *pairs, const Filter *baseline,
                        bool with_counts, bool with_times, Charts *charts, Error *err) {
    Comparisons all = {0};
    bool ok = compare_pairs(pairs, (CompareOptions){.alpha = DEFAULT_ALPHA, .without_parts = true},
                            &all, err);
    if (ok && with_counts) offer_changes(results, &all, baseline, &counts, charts);
    if (ok && with_times) offer_changes(results, &all, baseline, &times, charts);
    comparisons_free(&all);
    return ok;
}

static bool offer_strategy(const Results *results, size_t index, Charts *charts, Error *err) {
    bool ok = true, paired = false;
    for (size_t i = 0; ok && !paired && i < 2 && strategies[index].values[i]; i++) {
        char *condition =
            string_format("%s=%s", strategies[index].setting, strategies[index].values[i]);
        Filter baseline = {0};
        Pairs pairs = {0};
        Error no_pairs = {0};
        ok = filter_add(&baseline, condition, err);
        paired = ok && pairs_within(results, &baseline, results, NULL, &pairs, &no_pairs);
        if (paired) {
            ok = offer_pairs(results, &pairs, &baseline, strategies[index].changes_counts,
                             strategies[index].changes_time, charts, err);
        }
        pairs_free(&pairs);
        filter_free(&baseline);
        free(condition);
    }
    return ok;
}

bool paired_charts(const Results *results, const Filter *baseline, Charts *charts, Error *err) {
    bool ok = true;
    if (baseline->count == 0) {
        for (size_t i = 0; ok && i < COUNT_OF(strategies); i++)
            ok = offer_strategy(results, i, charts, err);
        return ok;
    }
    Pairs pairs = {0};
    ok = results_check_filter(results, baseline, err) &&
         pairs_within(results, baseline, results, NULL, &pairs, err) &&
         offer_pairs(results, &pairs, baseline, true, true, charts, err);
    pairs_free(&pairs);
    return ok || error_prefix(err, "--baseline");
}
