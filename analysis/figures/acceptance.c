#include "analysis/figures/catalogue.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/caveats.h"
#include "analysis/report/wording.h"
#include "analysis/stats/counts.h"

#include <math.h>

#define INDEPENDENT "if independent"

// Random weights accept nothing of meaning, and a steady run stops in mid-trace.
static Results with_acceptance(const Results *results) {
    Results view = {0};
    for (size_t i = 0; i < results->count; i++) {
        const json_t *row = results->items[i].row;
        if (json_is_number(json_object_get(row, "acceptance_length")) &&
            !row_has_label(row, "synthetic") && json_int_or(row, "steady_steps", 0) == 0)
            view_add(&view, &results->items[i]);
    }
    return view;
}

bool any_skips_a_draft(const Results *results) {
    for (size_t i = 0; i < results->count; i++) {
        if (row_skips_drafts(results->items[i].row)) return true;
    }
    return false;
}

static int draft_length(const Result *result) {
    return (int)json_int_or(result->row, "draft_length", 0);
}

static Pairing but_for_draft_length(const Results *results) {
    Pairing pairing = pairing_new(results, results, NAMES("draft_length"));
    pairing_require(&pairing, "device_name");
    pairing_require(&pairing, "build");
    return pairing;
}

typedef enum { SHORTEST = -1, LONGEST = 1 } Extreme;

// Of the drafting runs that are like the one at `index`.
static const Result *extreme_draft(Pairing *pairing, size_t index, Extreme extreme) {
    const Result *best = &pairing->left->items[index];
    Partners alike = pairing_partners(pairing, index);
    for (size_t i = 0; i < alike.count; i++) {
        const Result *other = &pairing->left->items[alike.items[i]];
        if (draft_length(other) > 0 && extreme * (draft_length(other) - draft_length(best)) > 0)
            best = other;
    }
    return best;
}

static Results longest_drafts(const Results *results) {
    Pairing pairing = but_for_draft_length(results);
    Results view = {0};
    for (size_t i = 0; i < results->count; i++) {
        const Result *result = &results->items[i];
        if (draft_length(result) > 0 && extreme_draft(&pairing, i, LONGEST) == result)
            view_add(&view, result);
    }
    pairing_free(&pairing);
    return view;
}

static double first_draft_rate(const json_t *row) {
    double first =
        json_number_value(json_array_get(json_object_get(row, "accepted_per_position"), 0));
    return first / json_real_or(row, "num_drafts", NAN);
}

static void add_tokens_per_round(Chart *chart, const Results *results,
                                 void (*add)(Chart *, const Results *, const char *figure)) {
    if (!any_skips_a_draft(results)) return;
    add(chart, results, "tokens_per_round");
    chart_part_figures(chart, "tokens");
}

static void offer_lengths(const Results *results, Charts *charts) {
    Chart chart = chart_new("acceptance-by-draft-length", CHART_LINES, "draft_length",
                            axis_label("acceptance_length"));
    chart_add_figure(&chart, results, "acceptance_length");
    chart.guide = INDEPENDENT;
    chart.guide_remark = "Dotted: each token accepted like the shortest draft's first.";
    Pairing pairing = but_for_draft_length(results);
    for (size_t i = 0; i < results->count; i++) { // every result gave a point
        chart.points[i].guide = 1;
        if (draft_length(&results->items[i]) == 0) continue;
        double rate = first_draft_rate(extreme_draft(&pairing, i, SHORTEST)->row);
        for (int power = 1; power <= draft_length(&results->items[i]); power++)
            chart.points[i].guide += pow(rate, power);
    }
    pairing_free(&pairing);
    add_tokens_per_round(&chart, results, chart_add_figure);
    charts_offer(charts, &chart, 2);
}

static bool add_positions(Chart *chart, const Result *result, Error *err) {
    Record record;
    bool ok = run_read(&result->run, &record, err);
    Counts counts = ok ? counts_of_record(&record) : (Counts){0};
    for (int i = 0; i < counts.positions; i++) {
        Estimate share = bootstrap_ratio(position_ratio(&counts, i));
        if (!isfinite(share.value)) continue;
        ChartPoint *point = chart_add(chart, result, estimate_scaled(share, 100));
        point->guide = 100 * pow(first_draft_rate(result->row), i + 1);
        json_put_int(point->keys, "position", i + 1);
    }
    counts_free(&counts);
    record_free(&record);
    return ok;
}

static bool offer_positions(const Results *results, Charts *charts, Error *err) {
    Chart chart = chart_new("acceptance-by-position", CHART_LINES, "position",
                            string_copy("share of rounds accepted (%)"));
    chart.from_zero = true;
    chart.interval = "traces";
    chart.guide = INDEPENDENT;
    chart.guide_remark = "Dotted: each token accepted like the first.";
    bool ok = true;
    for (size_t i = 0; ok && i < results->count; i++)
        ok = add_positions(&chart, &results->items[i], err);
    charts_offer(charts, &chart, 2);
    return ok;
}

bool acceptance_charts(const Results *results, Charts *charts, Error *err) {
    Results counted = with_acceptance(results), longest = longest_drafts(&counted);
    offer_lengths(&counted, charts);
    bool ok = offer_positions(&longest, charts, err);
    Chart chart = chart_new("acceptance-by-category", CHART_DOTS, "category",
                            axis_label("acceptance_length"));
    chart_add_categories(&chart, &longest, "acceptance_length");
    add_tokens_per_round(&chart, &longest, chart_add_categories);
    charts_offer(charts, &chart, 2);
    view_free(&longest);
    view_free(&counted);
    return ok;
}
