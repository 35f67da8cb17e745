#include "analysis/figures/chart.h"

#include "analysis/figures/wording.h"
#include "analysis/report/report.h"
#include "analysis/stats/metrics.h"
#include "analysis/stats/summary.h"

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
    Chart chart = {.kind = kind, .x = string_copy(x), .y_label = y_label, .reference = NAN};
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
    *point = (ChartPoint){.result = *result, .keys = keys_of(result), .y = y, .guide = NAN};
    return point;
}

void chart_add_figure(Chart *chart, const Results *results, const char *figure) {
    const Metric *metric = metric_find(figure);
    chart->interval = metric && metric->timed ? "repeats" : "traces";
    for (size_t i = 0; i < results->count; i++) {
        Estimate y = get_estimate(results->items[i].row, figure);
        if (isfinite(y.value)) chart_add(chart, &results->items[i], y);
    }
}

static void chart_free(Chart *chart) {
    for (size_t i = 0; i < chart->count; i++) json_decref(chart->points[i].keys);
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
        const json_t *keys = chart->points[i].keys;
        if (!json_object_get(keys, key)) continue;
        text_clear(&text);
        value_write(&text, json_object_get(keys, key));
        text_append(&text, "\n");
        value_write(&text, json_object_get(keys, other));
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
        const json_t *value = json_object_get(chart->points[i].keys, key);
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
        const json_t *x = json_object_get(chart->points[i].keys, copy);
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
    for (size_t i = 0; i < chart->count; i++) json_object_update(all, chart->points[i].keys);
    const char *key;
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
