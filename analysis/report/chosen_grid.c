#include "analysis/report/chosen_grid.h"

#include "analysis/compare/pairing.h"
#include "analysis/report/categories.h"
#include "analysis/report/caveats.h"
#include "analysis/report/filter.h"
#include "analysis/report/report.h"
#include "analysis/report/report_columns.h"
#include "analysis/stats/metrics.h"

#include <string.h>

void append_listed(json_t *list, const char *text) {
    char *copy = string_copy(text), *rest = NULL;
    for (char *word = strtok_r(copy, ", \n", &rest); word; word = strtok_r(NULL, ", \n", &rest))
        json_array_append_new(list, json_string_nocheck(word));
    free(copy);
}

static bool pivots_on_categories(const TableChoice *choice) {
    return string_equals(choice->pivot, "category") || string_equals(choice->pivot, "task");
}

bool chosen_check(const Results *results, const TableChoice *choice, Error *err) {
    json_t *rows = results_rows(results);
    bool ok = true, by_setting = choice->pivot && !pivots_on_categories(choice);
    for (size_t i = 0; ok && i < json_array_size(choice->columns); i++) {
        const char *name = json_string_value(json_array_get(choice->columns, i));
        ok = string_equals(name, "category") || string_equals(name, "accepted_per_position") ||
             field_check_name(name, rows, err) || error_prefix(err, "columns");
    }
    if (ok && by_setting)
        ok = field_check_name(choice->pivot, rows, err) || error_prefix(err, "pivot");
    json_decref(rows);
    if (!ok || !by_setting || !metric_find(choice->pivot)) return ok;
    return error_input(err, "pivot: %s is a figure; give a setting, category or task",
                       choice->pivot);
}

// The user's names for categories come before Spec-Bench's.
static json_t *pools_of(const Results *results, const TableChoice *choice) {
    json_t *pools = string_equals(choice->pivot, "task") ? spec_bench_pools() : json_object();
    for (size_t i = 0; choice->names && i < results->count; i++) {
        const char *category;
        json_t *unused;
        json_object_foreach(json_array_get(results->items[i].categories, 0), category, unused) {
            if (!json_object_get(choice->names->given, category)) continue;
            char *name = names_show(choice->names, category, NULL);
            json_put_text(pools, category, name);
            free(name);
        }
    }
    return pools;
}

static char *text_of(const json_t *value) {
    Text text = {0};
    value_write(&text, value);
    return text_take(&text);
}

// The line for the row, made if need be. `known` has the lines by the text of their keys.
static json_t *line_of(Grid *grid, const Result *result, json_t *row, json_t *known) {
    json_t *keys = json_object(), *unused;
    const char *name;
    json_object_foreach(grid->fields, name, unused) {
        if (!result_ignores(result, name)) json_object_set(keys, name, json_object_get(row, name));
    }
    char *text = json_dumps(keys, JSON_COMPACT);
    json_t *line = json_object_get(known, text);
    if (!line) {
        line = json_pack("{sO s{}}", "keys", keys, "cells");
        json_object_set(known, text, line);
        json_array_append_new(grid->lines, line);
    }
    free(text);
    json_decref(keys);
    return line;
}

// A run in which the pivot has no part fills every group, so it waits as the line's `any`.
static void place_row(Grid *grid, const Result *result, json_t *row, json_t *known) {
    json_t *line = line_of(grid, result, row, known);
    json_t *value = grid->pivot ? json_object_get(row, grid->pivot) : json_null();
    if (!value || (grid->pivot && result_ignores(result, grid->pivot))) {
        json_object_set(line, "any", row);
        return;
    }
    char *group = text_of(value);
    json_object_set(grid->groups, group, value);
    json_object_set(json_object_get(line, "cells"), group, row);
    free(group);
}

static void place_results(Grid *grid, const Results *results, const TableChoice *choice) {
    json_t *known = json_object(), *pools = pools_of(results, choice);
    for (size_t i = 0; i < results->count; i++) {
        size_t first = json_array_size(grid->rows);
        if (choice->by_category || pivots_on_categories(choice)) {
            report_add_categories(&results->items[i], pools, grid->rows);
        } else {
            json_array_append(grid->rows, results->items[i].row);
        }
        for (size_t j = first; j < json_array_size(grid->rows); j++)
            place_row(grid, &results->items[i], json_array_get(grid->rows, j), known);
    }
    const char *overall = json_object_get(grid->groups, OVERALL) ? "(" OVERALL ")" : OVERALL;
    for (size_t i = 0; pivots_on_categories(choice) && i < results->count; i++) {
        json_t *row = json_copy(results->items[i].row);
        json_put_text(row, "category", overall);
        json_array_append_new(grid->rows, row);
        place_row(grid, &results->items[i], row, known);
    }
    json_decref(pools);
    json_decref(known);
}

static void fill_open_cells(const Grid *grid) {
    for (size_t i = 0; i < json_array_size(grid->lines); i++) {
        json_t *line = json_array_get(grid->lines, i), *cells = json_object_get(line, "cells");
        json_t *any = json_object_get(line, "any"), *unused;
        const char *group;
        json_object_foreach(grid->groups, group, unused) {
            if (any && !json_object_get(cells, group)) json_object_set(cells, group, any);
        }
    }
}

static void add_usual_figures(const Grid *grid) {
    static const char *const usual[] = {"acceptance_length", "tokens_per_round", "speedup",
                                        "median_us"};
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        bool due = string_equals(usual[i], "tokens_per_round")
                       ? any_row(grid->rows, row_skips_drafts)
                       : any_has(grid->rows, usual[i], 0);
        if (due) json_array_append_new(grid->figures, json_string(usual[i]));
    }
}

static bool any_holds(const json_t *rows, const char *field) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        if (json_object_get(json_array_get(rows, i), field)) return true;
    }
    return false;
}

static bool check_grid(const Grid *grid, const TableChoice *choice, Error *err) {
    if (json_object_size(grid->groups) == 0)
        return error_input(err, "%s has no part in these runs",
                           grid->pivot ? grid->pivot : "category");
    if (json_object_size(grid->groups) > MAX_PIVOT_VALUES + 1) {
        return error_input(err, "pivot: %s has more than the limit of %d values", choice->pivot,
                           MAX_PIVOT_VALUES);
    }
    for (size_t i = 0; i < json_array_size(grid->figures); i++) {
        const char *name = json_string_value(json_array_get(grid->figures, i));
        if (!any_holds(grid->rows, name))
            return error_input(err, "columns: no run has %s%s", name,
                               choice->by_category ? " by category" : "");
    }
    return true;
}

bool grid_make(Grid *grid, const Results *results, const TableChoice *choice, Error *err) {
    *grid = (Grid){.rows = json_array(),
                   .fields = json_object(),
                   .figures = json_array(),
                   .groups = json_object(),
                   .lines = json_array(),
                   .pivot = pivots_on_categories(choice) ? "category" : choice->pivot};
    if (!chosen_check(results, choice, err)) return false;
    json_t *settings = results_setting_names(results), *value;
    json_object_set_new(settings, "category", json_null());
    size_t index;
    json_array_foreach(choice->columns, index, value) {
        if (json_object_get(settings, json_string_value(value))) {
            json_object_set_new(grid->fields, json_string_value(value), json_null());
        } else {
            json_array_append(grid->figures, value);
        }
    }
    json_decref(settings);
    json_object_update_new(grid->fields, varying_fields(results));
    if (choice->by_category) json_object_set_new(grid->fields, "category", json_null());
    if (grid->pivot) json_object_del(grid->fields, grid->pivot);
    place_results(grid, results, choice);
    if (json_array_size(grid->figures) == 0) add_usual_figures(grid);
    if (!check_grid(grid, choice, err)) return false;
    fill_open_cells(grid);
    return true;
}

void grid_free(Grid *grid) {
    json_decref(grid->rows);
    json_decref(grid->fields);
    json_decref(grid->figures);
    json_decref(grid->groups);
    json_decref(grid->lines);
    *grid = (Grid){0};
}
