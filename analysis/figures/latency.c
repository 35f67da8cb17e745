#include "analysis/figures/catalogue.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/wording.h"
#include "analysis/stats/summary.h"

#include <math.h>

enum { SHOWN_KERNELS = 11 };
#define OTHER_KERNELS "all others"
#define MILLISECONDS_FROM_US 2000.0
#define BENCH_REMARK "Synthetic data."
#define TERA 1e12

static Estimate exactly(double value) {
    return (Estimate){value, NAN, NAN};
}

static void offer_speedup(const Results *results, const char *name, const char *x, Charts *charts) {
    Results drafting = {0};
    for (size_t i = 0; i < results->count; i++) {
        bool plain = json_int_or(results->items[i].row, "draft_length", 0) == 0;
        if (!plain || string_equals(x, "draft_length")) view_add(&drafting, &results->items[i]);
    }
    Chart chart = chart_new(name, CHART_LINES, x, string_copy("speed-up over no drafts (×)"));
    chart.reference = 1;
    chart_add_figure(&chart, &drafting, "speedup");
    charts_offer(charts, &chart, 2);
    view_free(&drafting);
}

// The points are in microseconds so far.
static void label_time(Chart *chart, const char *quantity) {
    bool long_enough = false;
    for (size_t i = 0; i < chart->count; i++)
        long_enough |= chart->points[i].y.value >= MILLISECONDS_FROM_US;
    for (size_t i = 0; long_enough && i < chart->count; i++)
        chart->points[i].y = estimate_scaled(chart->points[i].y, 1e-3);
    chart->y_label = string_format("%s (%s)", quantity, long_enough ? "ms" : "µs");
    chart->from_zero = chart->timed = true;
}

static void add_phases(Chart *chart, const Result *result) {
    static const char *const phases[] = {"draft_us", "verify_us", "accept_us", "catch_up_us"};
    double rest = json_real_or(result->row, "round_us", NAN);
    if (!isfinite(rest)) return;
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        double time = json_real_or(result->row, phases[i], 0);
        char *name = field_words(phases[i]);
        json_put_text(chart_add(chart, result, exactly(time))->keys, "phase", name);
        free(name);
        rest -= time;
    }
    json_put_text(chart_add(chart, result, exactly(fmax(rest, 0)))->keys, "phase", "host");
}

static void offer_phases(const Results *results, Charts *charts) {
    Chart chart = chart_new("round-by-phase", CHART_STACKS, "phase", NULL);
    chart.series = string_copy("phase");
    for (size_t i = 0; i < results->count; i++) add_phases(&chart, &results->items[i]);
    chart_set_x(&chart, usual_x(&chart));
    label_time(&chart, "mean time of a round");
    charts_offer(charts, &chart, 1);
}

static void add_to(json_t *totals, const char *name, double amount) {
    json_put_real(totals, name, json_real_or(totals, name, 0) + amount);
}

// Microseconds per round of decoding. They are by operation, because the kernel that serves one
// changes with the batch, and its time would move between rows.
static bool read_kernels(const Result *result, json_t *times, Error *err) {
    double rounds = json_real_or(result->row, "kernel_pass_rounds", 0);
    if (rounds <= 0) return true;
    Record record;
    bool ok = run_read(&result->run, &record, err);
    const Table *table = ok ? record_table(&record, "kernels") : NULL;
    char **phases = table_texts(table, "phase"), **operations = table_texts(table, "operation");
    const double *totals = table_reals(table, "total_us");
    size_t rows = table && phases && operations && totals ? table->rows : 0;
    for (size_t i = 0; i < rows; i++) {
        if (operations[i] && !string_equals(phases[i], "prefill"))
            add_to(times, operations[i], totals[i] / rounds);
    }
    record_free(&record);
    return ok;
}

static double sum_of(json_t *times) {
    double sum = 0;
    const char *name;
    json_t *time;
    json_object_foreach(times, name, time) sum += json_number_value(time);
    return sum;
}

// By falling share of the round, summed over the runs.
static json_t *costliest_kernels(const json_t *runs) {
    json_t *shares = json_object(), *names = json_array(), *value;
    const char *name;
    for (size_t i = 0; i < json_array_size(runs); i++) {
        json_t *times = json_array_get(runs, i);
        double sum = sum_of(times);
        json_object_foreach(times, name, value)
            add_to(shares, name, json_number_value(value) / sum);
    }
    while (json_array_size(names) < SHOWN_KERNELS && json_object_size(shares)) {
        const char *best = NULL;
        json_object_foreach(shares, name, value) {
            if (!best || json_number_value(value) > json_real_or(shares, best, 0)) best = name;
        }
        json_array_append_new(names, json_string(best));
        json_object_del(shares, best);
    }
    json_decref(shares);
    return names;
}

// Kernel by kernel, so that the rows come in their order. It empties the runs' times.
static void add_kernels(Chart *chart, const Results *results, const json_t *runs) {
    json_t *names = costliest_kernels(runs);
    for (size_t k = 0; k <= json_array_size(names); k++) {
        const char *name = json_string_value(json_array_get(names, k));
        for (size_t i = 0; i < json_array_size(runs); i++) {
            json_t *times = json_array_get(runs, i);
            double time = name ? json_real_or(times, name, 0) : sum_of(times);
            if (name) json_object_del(times, name);
            if (time <= 0) continue;
            json_put_text(chart_add(chart, &results->items[i], exactly(time))->keys, "operation",
                          name ? name : OTHER_KERNELS);
        }
    }
    json_decref(names);
}

static bool offer_kernels(const Results *results, Charts *charts, Error *err) {
    json_t *runs = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < results->count; i++) {
        json_array_append_new(runs, json_object());
        ok = read_kernels(&results->items[i], json_array_get(runs, i), err);
    }
    Chart chart = chart_new("round-by-kernel", CHART_DOTS, "operation", NULL);
    add_kernels(&chart, results, runs);
    label_time(&chart, "kernel time in a round");
    if (chart_values(&chart, "draft_length") > 1) chart.series = string_copy("draft_length");
    chart.logarithmic = true;
    chart.remark = string_copy("Kernels are timed in a pass of their own.");
    charts_offer(charts, &chart, 1);
    json_decref(runs);
    return ok;
}

static void offer_attention(const Results *results, Charts *charts) {
    Chart chart = chart_new("attention-latency", CHART_LINES, "q_len", axis_label("median_us"));
    chart.from_zero = chart.logarithmic = true;
    chart.remark = string_copy(BENCH_REMARK);
    chart_add_figure(&chart, results, "median_us");
    chart_set_x(&chart, usual_x(&chart));
    charts_offer(charts, &chart, 1);
}

// Three corners for the device of `like`, in every series.
static void add_roof(Chart *chart, const Result *like, double least, double most) {
    double bandwidth = json_real_or(like->row, "bandwidth_bytes_per_s", NAN);
    double peak = json_real_or(like->row, "flops_per_s", NAN), ridge = peak / bandwidth;
    const double corners[] = {fmin(least, ridge) / 1.5, ridge, fmax(most, ridge) * 1.5};
    for (size_t i = 0; i < COUNT_OF(corners); i++) {
        ChartPoint *point = chart_add(chart, like, exactly(NAN));
        point->guide = fmin(peak, bandwidth * corners[i]) / TERA;
        point->run_keys = NULL;
        json_object_set(point->keys, "device_name", json_object_get(like->row, "device_name"));
        json_put_real(point->keys, chart->x, corners[i]);
    }
}

static void offer_roofline(const Results *results, Charts *charts) {
    Chart chart = chart_new("roofline", CHART_SCATTER, "flop_per_byte", axis_label("tflop_per_s"));
    chart.logarithmic = chart.timed = true;
    chart.interval = "repeats";
    chart.guide = "measured limits";
    chart.remark = string_copy(BENCH_REMARK);
    double least = INFINITY, most = 0;
    for (const Result *result = results->items; result < results->items + results->count;
         result++) {
        const json_t *row = result->row;
        double intensity = json_real_or(row, "flops", NAN) / json_real_or(row, "bytes", NAN);
        Estimate rate = get_estimate(row, "tflop_per_s");
        if (!(intensity > 0 && rate.value > 0 && json_real_or(row, "flops_per_s", 0) > 0)) continue;
        json_put_real(chart_add(&chart, result, rate)->keys, chart.x, intensity);
        least = fmin(least, intensity);
        most = fmax(most, intensity);
    }
    json_t *roofed = json_object();
    for (size_t i = 0, cells = chart.count; i < cells; i++) {
        Result result = chart.points[i].result; // a copy, as the points will move
        const char *device = json_text_or(result.row, "device_name", "");
        if (!json_object_get(roofed, device)) add_roof(&chart, &result, least, most);
        json_put_bool(roofed, device, true);
    }
    json_decref(roofed);
    const char *series =
        chart_first_varying(&chart, NAMES("attention", "query_len", "planner", "batch_size"));
    if (series) chart.series = string_copy(series);
    charts_offer(charts, &chart, 1);
}

bool latency_charts(const Results *results, Charts *charts, Error *err) {
    offer_speedup(results, "speedup-by-draft-length", "draft_length", charts);
    offer_speedup(results, "speedup-by-batch-size", "batch_size", charts);
    offer_phases(results, charts);
    offer_attention(results, charts);
    offer_roofline(results, charts);
    return offer_kernels(results, charts, err);
}
