#include "analysis/figures/catalogue.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/layout.h"
#include "analysis/report/wording.h"
#include "analysis/stats/metrics.h"

enum { MAX_FIGURES = 6 }; // so that their names fit in a file's

#define SWEPT_SIZES                                                                                \
    NAMES("draft_length", "q_len", "context", "batch_size", "request_rate", "heads", "page_size",  \
          "tensor_parallel", "temperature")
#define SWEPT_NAMES NAMES("model", "padding", "drafter", "attention", "query_len", "planner")

const char *usual_x(const Chart *chart) {
    const char *x = chart_first_varying(chart, SWEPT_SIZES);
    if (!x) x = chart_first_varying(chart, SWEPT_NAMES);
    return x ? x : chart_values(chart, "q_len") ? "q_len" : "draft_length";
}

static json_t *usual_ys(const Results *results) {
    if (json_object_get(results->items[0].row, "median_us")) return json_pack("[s]", "median_us");
    return json_pack(any_skips_a_draft(results) ? "[ss]" : "[s]", "acceptance_length",
                     "tokens_per_round");
}

// Makes a key of a field that is no setting, and says whether it is measured.
static bool add_key(Chart *chart, const char *field) {
    if (chart_values(chart, field)) return false;
    bool measured = false;
    for (ChartPoint *point = chart->points; point < chart->points + chart->count; point++) {
        if (result_ignores(&point->result, field)) continue;
        json_t *value = json_object_get(point->result.row, field);
        json_object_set(point->keys, field, value);
        measured |= json_is_number(value) && !json_object_get(point->result.settings, field);
    }
    return measured;
}

static bool check_fields(const Results *results, const char *x, const json_t *ys, Error *err) {
    json_t *rows = results_rows(results);
    bool ok = !x || string_equals(x, "category") || field_check_name(x, rows, err) ||
              error_prefix(err, "--x");
    for (size_t i = 0; ok && i < json_array_size(ys); i++) {
        ok = field_check_name(name_at(ys, i), rows, err) || error_prefix(err, "--y");
        if (ok && name_index(ys, name_at(ys, i)) < i)
            ok = error_input(err, "--y: %s is given twice", name_at(ys, i));
    }
    json_decref(rows);
    return ok;
}

static bool fill(Chart *chart, const Results *results, const char *y, bool by_category,
                 Error *err) {
    size_t before = chart->count;
    (by_category ? chart_add_categories : chart_add_figure)(chart, results, y);
    if (chart->count > before) return true;
    return error_input(err, "--y: no run has a number for '%.80s'%s", y,
                       by_category ? " by category; only acceptance and speed-up can be split so"
                                   : "");
}

// What figures of one unit have in common.
static const char *shared_label(const char *figure) {
    const char *unit = metric_find(figure)->unit;
    if (string_equals(unit, "us")) return "time (µs)";
    return string_equals(unit, "ms") ? "time (ms)" : unit[0] ? unit : "speed-up";
}

// Figures of one unit are series on one axis. Others get a panel each, which its title names.
static void set_y_axis(Chart *chart, const json_t *ys) {
    const char *first = name_at(ys, 0);
    bool alike = true, estimated = string_starts_with(chart->x, "estimated_");
    chart->from_zero = true;
    for (size_t i = 0; i < json_array_size(ys); i++) {
        const Metric *metric = metric_find(name_at(ys, i));
        alike &= same_unit(first, name_at(ys, i));
        estimated |= string_starts_with(name_at(ys, i), "estimated_");
        chart->from_zero &= metric && metric->timed && metric->unit[0];
    }
    bool several = json_array_size(ys) > 1;
    chart->y_label = !several ? axis_label(first) : string_copy(alike ? shared_label(first) : "");
    chart->figures_in_panels = !alike;
    if (several && alike) chart->series = string_copy(FIGURE_KEY);
    for (size_t i = 0; i < json_array_size(ys); i++) {
        if (string_ends_with(name_at(ys, i), "speedup")) chart->reference = 1;
    }
    if (estimated) chart->remark = string_copy("Estimated from fewer layers, not measured.");
}

static void set_name(Chart *chart, const json_t *ys, size_t count) {
    Text name = {0};
    for (size_t i = 0; i < count; i++) text_printf(&name, "%s%s", i ? "-and-" : "", name_at(ys, i));
    text_printf(&name, "-by-%s", chart->x);
    chart_set_name(chart, text_string(&name));
    text_free(&name);
}

static bool offer(const Results *results, const char *x, const json_t *ys, const json_t *by,
                  bool usual, Charts *charts, Error *err) {
    bool by_category =
        string_equals(x, "category") || name_index(by, "category") < json_array_size(by);
    Chart chart = chart_new("", CHART_LINES, "", NULL);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(ys); i++)
        ok = fill(&chart, results, name_at(ys, i), by_category, err);
    if (!x) x = usual_x(&chart);
    if (add_key(&chart, x)) chart.kind = CHART_SCATTER;
    chart_set_x(&chart, x);
    chart.timed |= metric_find(x) && metric_find(x)->timed;
    for (size_t i = 0; i < json_array_size(by); i++) add_key(&chart, name_at(by, i));
    ok = ok && (chart_values(&chart, x) > 0 ||
                error_input(err, "--x: '%.80s' has no part in the runs that have '%.80s'", x,
                            name_at(ys, 0)));
    set_y_axis(&chart, ys);
    if (usual && chart.series) { // as in the standard figures, which leave the series to the sweep
        chart_part_figures(&chart, "tokens");
        free(chart.series);
        chart.series = NULL;
    }
    set_name(&chart, ys, usual ? 1 : json_array_size(ys));
    charts_offer(charts, &chart, 1);
    return ok;
}

bool custom_chart(const Results *results, const char *x, const json_t *ys, const json_t *by,
                  Charts *charts, Error *err) {
    if (json_array_size(ys) > MAX_FIGURES)
        return error_input(err, "--y: one figure takes at most %d", MAX_FIGURES);
    json_t *usual = json_array_size(ys) ? NULL : usual_ys(results);
    if (usual) ys = usual;
    bool ok = check_fields(results, x, ys, err) && offer(results, x, ys, by, usual, charts, err);
    json_decref(usual);
    return ok;
}
