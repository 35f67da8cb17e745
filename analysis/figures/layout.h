// Spreads a chart's points over series, panels and pages, so that no line joins unlike runs.
#pragma once

#include "analysis/figures/chart.h"

// Of one page; more go on to further pages, and a chart with too many of those is not drawn.
enum { MAX_SERIES = 8, MAX_PANELS = 12, MAX_ROWS = 16, MAX_PAGES = 12 };

typedef struct {
    const ChartPoint *point;
    size_t panel, series;
    double x;     // the row's number, in a chart of rows
    double start; // in a stack, the sum of the series before it
} Mark;

// One figure. The three lists are of names.
typedef struct {
    const Chart *chart;
    char *name;
    json_t *panels, *series, *rows;
    json_t *figures; // by panel: the figure that it shows, or null if the chart has no such panels
    json_t *series_keys; // empty where there is one series, which needs no legend
    json_t *varying;     // the keys that vary over the whole chart
    Mark *marks;         // by panel, then series, then x
    size_t count, capacity;
} Page;

typedef struct {
    Page items[MAX_PAGES];
    size_t count;
} Pages;

// `by` is an array of the keys that make a series; if it is empty, one key is chosen.
bool pages_lay_out(const Chart *chart, const json_t *by, Names *names, Pages *pages, Error *err);
void pages_free(Pages *pages);
char *page_name(const Chart *chart, size_t index); // of its files; the caller's to free

static inline bool page_has_rows(const Page *page) {
    return page->chart->kind == CHART_DOTS || page->chart->kind == CHART_STACKS;
}

static inline const char *name_at(const json_t *names, size_t index) {
    return json_string_value(json_array_get(names, index));
}

// The index of the name in the array, or its size if the name is not there.
size_t name_index(const json_t *names, const char *name);
// The level that the panel marks, or NAN.
double panel_reference(const Page *page, size_t panel);
