#include "analysis/figures/catalogue.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/layout.h"
#include "analysis/figures/wording.h"
#include "analysis/stats/metrics.h"

#define SWEPT_SIZES                                                                                \
    NAMES("draft_length", "q_len", "context", "batch_size", "request_rate", "heads", "page_size",  \
          "tensor_parallel", "temperature")
#define SWEPT_NAMES NAMES("model", "padding", "drafter", "attention", "query_len", "planner")

const char *usual_x(const Chart *chart) {
    const char *x = chart_first_varying(chart, SWEPT_SIZES);
    if (!x) x = chart_first_varying(chart, SWEPT_NAMES);
    return x ? x : chart_values(chart, "q_len") ? "q_len" : "draft_length";
}

static const char *usual_y(const Results *results) {
    return json_object_get(results->items[0].row, "median_us") ? "median_us" : "acceptance_length";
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

static bool check_fields(const Results *results, const char *x, const char *y, Error *err) {
    json_t *rows = results_rows(results);
    bool ok = (!x || string_equals(x, "category") || field_check_name(x, rows, err) ||
               error_prefix(err, "--x")) &&
              (field_check_name(y, rows, err) || error_prefix(err, "--y"));
    json_decref(rows);
    return ok;
}

static bool fill(Chart *chart, const Results *results, const char *y, bool by_category,
                 Error *err) {
    (by_category ? chart_add_categories : chart_add_figure)(chart, results, y);
    if (chart->count) return true;
    return error_input(err, "--y: no run has a number for '%.80s'%s", y,
                       by_category ? " by category; only acceptance can be split so" : "");
}

bool custom_chart(const Results *results, const char *x, const char *y, const json_t *by,
                  Charts *charts, Error *err) {
    if (!y) y = usual_y(results);
    if (!check_fields(results, x, y, err)) return false;
    bool by_category =
        string_equals(x, "category") || name_index(by, "category") < json_array_size(by);
    Chart chart = chart_new(y, CHART_LINES, y, axis_label(y));
    bool ok = fill(&chart, results, y, by_category, err);
    if (!x) x = usual_x(&chart);
    if (add_key(&chart, x)) chart.kind = CHART_SCATTER;
    chart_set_x(&chart, x);
    for (size_t i = 0; i < json_array_size(by); i++) add_key(&chart, name_at(by, i));
    ok = ok && (chart_values(&chart, x) > 0 ||
                error_input(err, "--x: '%.80s' has no part in the runs that have '%.80s'", x, y));

    const Metric *metric = metric_find(y);
    chart.from_zero = metric && metric->timed && metric->unit[0];
    if (string_ends_with(y, "speedup")) chart.reference = 1;
    if (string_starts_with(y, "estimated_") || string_starts_with(x, "estimated_"))
        chart.remark = string_copy("Estimated from fewer layers, not measured.");
    char *name = string_format("%s-by-%s", y, x);
    chart_set_name(&chart, name);
    free(name);
    charts_offer(charts, &chart, 1);
    return ok;
}
