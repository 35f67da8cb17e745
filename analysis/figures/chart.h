// What a figure shows, before any choice of panels, pages or style.
#pragma once

#include "analysis/report/results.h"
#include "analysis/report/wording.h"
#include "base/text.h"

// The key that says which of a chart's figures a point shows.
#define FIGURE_KEY "figure"

typedef enum {
    CHART_LINES,   // over a numeric setting
    CHART_SCATTER, // over a measured figure, so no run follows another
    CHART_DOTS,    // a row for each name
    CHART_STACKS,  // a row for each name, in which the series add up
} ChartKind;

typedef struct {
    Result result; // as in a view: others own what it points to
    // What tells it from other points, its x included. Where a key is absent, the point belongs
    // with every value of it, as plain decoding does with every padding.
    json_t *keys;     // its own, such as its category
    json_t *run_keys; // those of its run, which the chart owns; read both with point_key
    bool few_traces;  // for an honest interval
    Estimate y;
    double guide; // a model's value, or NAN
} ChartPoint;

// It points into the results, and owns its strings but for the constant ones.
typedef struct {
    char *name; // of its files
    ChartKind kind;
    char *x, *y_label;
    char *series;      // the key that must choose colour and marker, or NULL
    const char *guide; // what the points' guides are, for the legend
    const char *guide_remark;
    const char *interval; // what the intervals are over
    char *remark;
    double reference; // a level to mark, or NAN
    bool from_zero, logarithmic, timed;
    bool is_paired;         // it shows changes of its figures
    bool figures_in_panels; // and never in series
    json_t *run_keys;       // by the run's id
    ChartPoint *points;
    size_t count, capacity;
} Chart;

// A zeroed value is empty.
typedef struct {
    Chart *items;
    size_t count, capacity;
} Charts;

// Takes over `y_label`.
Chart chart_new(const char *name, ChartKind kind, const char *x, char *y_label);
// All but letters and digits become dashes, so the name is safe in a path and in a script.
void chart_set_name(Chart *chart, const char *name);
// Keyed by the run's settings and inputs. The point is valid until the next is added.
ChartPoint *chart_add(Chart *chart, const Result *result, Estimate y);
// Adds `figure` of every result that has it, or of each of their categories.
void chart_add_figure(Chart *chart, const Results *results, const char *figure);
void chart_add_categories(Chart *chart, const Results *results, const char *figure);
// For a chart of acceptance length that has gained tokens per round: a panel for each.
void chart_part_figures(Chart *chart, const char *y_label);
// Takes away the points' guides and the reference level.
void chart_drop_guides(Chart *chart);
json_t *point_key(const ChartPoint *point, const char *key); // NULL where absent

// The number of values that the key has among the points.
size_t chart_values(const Chart *chart, const char *key);
// The first of `keys` (which end with NULL) with several values, or NULL.
const char *chart_first_varying(const Chart *chart, const char *const *keys);
// Sets x, and rows in place of lines if its values are names.
void chart_set_x(Chart *chart, const char *key);
// The keys that need showing because they vary, as an array for the caller to release.
json_t *chart_varying(const Chart *chart);

typedef enum { VALUES_ALONE, WITH_SETTINGS, WITH_UNITS } Naming;
// "8, padded" or "batch size 8, padding: padded", over those of `fields` (an array) that the object
// `keys` has. WITH_UNITS is the second, with a figure's unit. The caller frees it.
char *keys_named(const json_t *keys, const json_t *fields, Naming naming, Names *names);

// Takes over the chart, and drops it if it has fewer than `least` values of x.
void charts_offer(Charts *charts, Chart *chart, size_t least);
void charts_free(Charts *charts);
