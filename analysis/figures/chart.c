#include "analysis/figures/chart.h"

#include "analysis/report/categories.h"
#include "analysis/report/caveats.h"
#include "analysis/report/report.h"
#include "analysis/stats/metrics.h"

#include <ctype.h>
#include <math.h>

// They change no result; device_name stands for `device`.
static const char *const unshown_settings[] = {"output", "repeats", "device"};
static const char *const identities[] = {"kind", "device_name", "build"};

void chart_set_name(Chart *chart, const char *name) {
    free(chart->name);
    chart->name = string_copy(name);
    for (char *at = chart->name; *at; at++) {
        if (!isalnum((unsigned char)*at)) *at = '-';
    }
}

Chart chart_new(const char *name, ChartKind kind, const char *x, char *y_label) {
    Chart chart = {.kind = kind,
                   .x = string_copy(x),
                   .y_label = y_label,
                   .reference = NAN,
                   .run_keys = json_object()};
    chart_set_name(&chart, name);
    return chart;
}

static json_t *keys_of(const Result *result) {
    json_t *keys = json_object(), *value;
    const char *name;
    json_object_foreach(result->settings, name, value) {
        if (!result_ignores(result, name))
            json_object_set_new(keys, name, shown_value(name, value));
    }
    for (size_t i = 0; i < COUNT_OF(unshown_settings); i++)
        json_object_del(keys, unshown_settings[i]);
    for (size_t i = 0; i < COUNT_OF(identities); i++)
        json_object_set(keys, identities[i], json_object_get(result->row, identities[i]));
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) {
        const char *field = hashed_inputs[i].hash, *hash = json_text_or(result->row, field, NULL);
        if (hash) json_object_set_new(keys, field, json_sprintf("%.*s", SHOWN_HASH_DIGITS, hash));
    }
    return keys;
}

ChartPoint *chart_add(Chart *chart, const Result *result, Estimate y) {
    chart->points = grow(chart->points, &chart->capacity, chart->count + 1, sizeof(ChartPoint));
    ChartPoint *point = &chart->points[chart->count++];
    const char *id = json_text_or(result->row, "id", "");
    if (!json_object_get(chart->run_keys, id))
        json_object_set_new(chart->run_keys, id, keys_of(result));
    *point = (ChartPoint){.result = *result,
                          .keys = json_object(),
                          .run_keys = json_object_get(chart->run_keys, id),
                          .few_traces = row_has_few_traces(result->row),
                          .y = y,
                          .guide = NAN};
    return point;
}

json_t *point_key(const ChartPoint *point, const char *key) {
    json_t *own = json_object_get(point->keys, key);
    return own ? own : json_object_get(point->run_keys, key);
}

// Returns whether it is a time.
static bool note_figure(Chart *chart, const char *figure) {
    const Metric *metric = metric_find(figure);
    bool timed = metric && metric->timed;
    const char *interval = timed ? "repeats" : "traces";
    bool mixed = chart->interval && !string_equals(chart->interval, interval);
    chart->interval = mixed ? "traces, and for times over repeats" : interval;
    chart->timed |= timed;
    return timed;
}

// `figures` holds those of the whole run, or of a category.
static void add_value(Chart *chart, const Result *result, const json_t *figures,
                      const char *figure) {
    Estimate y = get_estimate(figures, figure);
    if (!isfinite(y.value)) return;
    ChartPoint *point = chart_add(chart, result, y);
    point->few_traces = !note_figure(chart, figure) && row_has_few_traces(figures);
    json_put_text(point->keys, FIGURE_KEY, figure);
    json_object_set(point->keys, "category", json_object_get(figures, "category"));
}

void chart_add_figure(Chart *chart, const Results *results, const char *figure) {
    for (size_t i = 0; i < results->count; i++)
        add_value(chart, &results->items[i], results->items[i].row, figure);
}

void chart_add_categories(Chart *chart, const Results *results, const char *figure) {
    for (size_t i = 0; i < results->count; i++) {
        json_t *categories = result_categories(&results->items[i], NULL);
        for (size_t j = 0; j < json_array_size(categories); j++)
            add_value(chart, &results->items[i], json_array_get(categories, j), figure);
        json_decref(categories);
    }
}

void chart_part_figures(Chart *chart, const char *y_label) {
    chart->figures_in_panels = true;
    free(chart->y_label);
    chart->y_label = string_copy(y_label);
}

void chart_drop_guides(Chart *chart) {
    for (size_t i = 0; i < chart->count; i++) chart->points[i].guide = NAN;
    chart->guide = chart->guide_remark = NULL;
    chart->reference = NAN;
}

static void chart_free(Chart *chart) {
    for (size_t i = 0; i < chart->count; i++) json_decref(chart->points[i].keys);
    json_decref(chart->run_keys);
    free(chart->points);
    free(chart->name);
    free(chart->x);
    free(chart->y_label);
    free(chart->remark);
    free(chart->series);
    *chart = (Chart){0};
}

// Of the pairs of values, among the points that have `key`; `other` may be the same key.
static size_t count_pairs(const Chart *chart, const char *key, const char *other) {
    json_t *seen = json_object();
    Text text = {0};
    for (size_t i = 0; i < chart->count; i++) {
        const ChartPoint *point = &chart->points[i];
        if (!point_key(point, key)) continue;
        text_clear(&text);
        value_write(&text, point_key(point, key));
        text_append(&text, "\n");
        value_write(&text, point_key(point, other));
        json_put_bool(seen, text_string(&text), true);
    }
    size_t count = json_object_size(seen);
    text_free(&text);
    json_decref(seen);
    return count;
}

size_t chart_values(const Chart *chart, const char *key) {
    return count_pairs(chart, key, key);
}

static bool varies(const Chart *chart, const char *key) {
    const json_t *first = NULL;
    for (size_t i = 0; i < chart->count; i++) {
        const json_t *value = point_key(&chart->points[i], key);
        if (first && value && !json_equal(first, value)) return true;
        if (!first) first = value;
    }
    return false;
}

const char *chart_first_varying(const Chart *chart, const char *const *keys) {
    while (*keys && !varies(chart, *keys)) keys++;
    return *keys;
}

void chart_set_x(Chart *chart, const char *key) {
    char *copy = string_copy(key);
    free(chart->x);
    chart->x = copy;
    for (size_t i = 0; chart->kind != CHART_STACKS && i < chart->count; i++) {
        const json_t *x = point_key(&chart->points[i], copy);
        if (x && !json_is_number(x)) chart->kind = CHART_DOTS;
    }
}

// The setting for which `key` is shown, where that setting does not tell the same points apart.
static const char *stands_in_for(const char *key) {
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) {
        if (string_equals(key, hashed_inputs[i].hash)) return hashed_inputs[i].setting;
    }
    return string_equals(key, "kind") ? "mode" : NULL;
}

static bool is_redundant(const Chart *chart, const char *key) {
    const char *name = stands_in_for(key);
    size_t names = name ? chart_values(chart, name) : 0;
    return names > 1 && count_pairs(chart, name, key) == names;
}

json_t *chart_varying(const Chart *chart) {
    json_t *all = json_object(), *varying = json_array(), *unused;
    const char *key;
    json_t *run_keys;
    json_object_foreach(chart->run_keys, key, run_keys) json_object_update(all, run_keys);
    for (size_t i = 0; i < chart->count; i++) json_object_update(all, chart->points[i].keys);
    json_object_foreach(all, key, unused) {
        if (varies(chart, key) && !is_redundant(chart, key))
            json_array_append_new(varying, json_string(key));
    }
    json_decref(all);
    return varying;
}

void charts_offer(Charts *charts, Chart *chart, size_t least) {
    if (chart->count == 0 || chart_values(chart, chart->x) < least) {
        chart_free(chart);
        return;
    }
    charts->items = grow(charts->items, &charts->capacity, charts->count + 1, sizeof(Chart));
    charts->items[charts->count++] = *chart;
    *chart = (Chart){0};
}

void charts_free(Charts *charts) {
    for (size_t i = 0; i < charts->count; i++) chart_free(&charts->items[i]);
    free(charts->items);
    *charts = (Charts){0};
}

char *keys_named(const json_t *keys, const json_t *fields, Naming naming, Names *names) {
    Text text = {0};
    for (size_t i = 0; i < json_array_size(fields); i++) {
        const char *field = json_string_value(json_array_get(fields, i));
        const json_t *value = json_object_get(keys, field);
        if (!value) continue;
        if (text.length) text_append(&text, ", ");
        const char *figure = string_equals(field, FIGURE_KEY) ? json_string_value(value) : NULL;
        if (naming != VALUES_ALONE && !figure) {
            char *name = names_show(names, field, field_words(field));
            text_printf(&text, "%s%s ", name, json_is_number(value) ? "" : ":");
            free(name);
        }
        char *shown = figure ? names_show(names, figure,
                                          (naming == WITH_UNITS ? axis_label : field_words)(figure))
                             : names_show_value(names, value);
        text_append(&text, shown);
        free(shown);
    }
    char *whole = text_take(&text);
    return json_array_size(fields) > 1 ? names_show(names, whole, whole) : whole;
}
