#include "analysis/report/chosen_grid.h"

#include "analysis/report/caveats.h"
#include "analysis/report/report.h"
#include "analysis/report/report_columns.h"
#include "analysis/stats/metrics.h"

#include <math.h>
#include <string.h>

// Beyond so many numbers side by side, a table is too wide for a page or a screen.
enum { MAX_NUMBERS_ACROSS = 14 };

static const char *figure_at(const Grid *grid, size_t index) {
    return json_string_value(json_array_get(grid->figures, index));
}

static bool has_figure(const Grid *grid, const char *name) {
    for (size_t i = 0; i < json_array_size(grid->figures); i++) {
        if (string_equals(figure_at(grid, i), name)) return true;
    }
    return false;
}

static bool has_times(const Grid *grid) {
    for (size_t i = 0; i < json_array_size(grid->figures); i++) {
        const Metric *metric = metric_find(figure_at(grid, i));
        if (metric && metric->timed) return true;
    }
    return false;
}

// The items of a list, such as `labels`, that any cell of the line has.
static json_t *gather(const json_t *line, const char *list) {
    json_t *seen = json_object(), *items = json_array(), *row, *item;
    const char *group;
    size_t index;
    json_object_foreach(json_object_get(line, "cells"), group, row) {
        json_array_foreach(json_object_get(row, list), index, item) {
            if (!json_object_get(seen, json_string_value(item))) json_array_append(items, item);
            json_put_bool(seen, json_string_value(item), true);
        }
    }
    json_decref(seen);
    return items;
}

static void put_figures(json_t *object, const Grid *grid, const char *group, const json_t *row) {
    static const char *const endings[] = {"", "_low", "_high"};
    for (size_t i = 0; i < json_array_size(grid->figures); i++) {
        for (size_t j = 0; j < COUNT_OF(endings); j++) {
            char *name = string_format("%s%s", figure_at(grid, i), endings[j]);
            char *key = string_format("%s%s%s", group, grid->pivot ? ":" : "", name);
            json_object_set(object, key, json_object_get(row, name));
            free(key);
            free(name);
        }
    }
}

static void write_objects(const Grid *grid, Format format, Text *out) {
    static const char *const lists[] = {"labels", "time_flags", "warnings"};
    json_t *objects = json_array(), *line, *unused;
    const char *group;
    size_t index;
    json_array_foreach(grid->lines, index, line) {
        json_t *object = json_copy(grid->fields); // null where they had no part
        json_object_update(object, json_object_get(line, "keys"));
        json_object_foreach(grid->groups, group, unused) put_figures(
            object, grid, group, json_object_get(json_object_get(line, "cells"), group));
        for (size_t i = 0; i < COUNT_OF(lists); i++)
            json_object_set_new(object, lists[i], gather(line, lists[i]));
        json_array_append_new(objects, object);
    }
    objects_write(objects, format, out);
    json_decref(objects);
}

// The text for each value of a field. Two that would look alike, as two paths can, stay as they
// are.
typedef struct {
    json_t *shown; // by the value's own text
    json_t *taken; // its keys are the texts shown
} Spellings;

static const char *spell(Spellings *spellings, const char *field, json_t *value, Names *names) {
    char *plain = names_show_value(NULL, value);
    if (!json_object_get(spellings->shown, plain)) {
        json_t *shorter = shown_value(field, value);
        char *shown = names_show(names, plain, names_show_value(names, shorter));
        if (string_ends_with(field, "_hash")) shown[strnlen(shown, SHOWN_HASH_DIGITS)] = '\0';
        json_put_text(spellings->shown, plain,
                      json_object_get(spellings->taken, shown) ? plain : shown);
        json_put_bool(spellings->taken, shown, true);
        free(shown);
        json_decref(shorter);
    }
    const char *text = json_text_or(spellings->shown, plain, "");
    free(plain);
    return text;
}

static void spellings_free(Spellings *spellings) {
    json_decref(spellings->shown);
    json_decref(spellings->taken);
}

// Three or four digits, by the column's largest value.
static int decimals_of(const Grid *grid, const char *figure) {
    double largest = 0;
    bool whole = true;
    for (size_t i = 0; i < json_array_size(grid->rows); i++) {
        const json_t *value = json_object_get(json_array_get(grid->rows, i), figure);
        largest = fmax(largest, fabs(json_number_value(value)));
        whole &= !json_is_real(value);
    }
    return whole || largest >= 1000 ? 0 : largest >= 100 ? 1 : largest >= 1 ? 2 : 3;
}

typedef struct {
    const Grid *grid;
    const TableChoice *choice;
    Sheet sheet;
    Spellings *spellings; // of each field, then of the pivot
    int *decimals;        // of each figure
} Typesetter;

// Each figure then has a block of rows, and not a column in every group.
static bool stacks_figures(const Typesetter *setter) {
    size_t figures = json_array_size(setter->grid->figures);
    size_t numbers = figures * json_object_size(setter->grid->groups);
    return setter->grid->pivot && figures > 1 &&
           numbers * (setter->choice->with_intervals ? 3 : 1) > MAX_NUMBERS_ACROSS;
}

static bool has_groups(const Typesetter *setter) {
    return setter->grid->pivot && json_array_size(setter->grid->figures) > 1 &&
           !stacks_figures(setter);
}

static char *figure_heading(const Typesetter *setter, const char *figure) {
    bool is_short = has_groups(setter) && string_equals(figure, "acceptance_length");
    return names_show(setter->choice->names, figure,
                      is_short ? string_copy("length") : axis_label(figure));
}

static void put_keys(Typesetter *setter, const json_t *keys) {
    Names *names = setter->choice->names;
    Spellings *spellings = setter->spellings;
    const char *field;
    json_t *unused;
    json_object_foreach(setter->grid->fields, field, unused) {
        json_t *value = json_object_get(keys, field);
        char *heading = names_show(names, field, field_words(field));
        sheet_put(&setter->sheet, heading, ALIGN_LEFT, "%s",
                  value ? spell(spellings, field, value, names) : "");
        spellings++;
        free(heading);
    }
}

static void put_cell(Typesetter *setter, const char *heading, const json_t *row, size_t index) {
    const char *figure = figure_at(setter->grid, index);
    const json_t *value = json_object_get(row, figure);
    if (value && !json_is_number(value)) {
        char *text = names_show_value(setter->choice->names, value);
        sheet_put(&setter->sheet, heading, ALIGN_LEFT, "%s", text);
        free(text);
        return;
    }
    Estimate estimate = get_estimate(row, figure);
    if (!setter->choice->with_intervals) estimate.low = estimate.high = NAN;
    report_estimate(&setter->sheet, heading, estimate, setter->decimals[index], "");
}

static void put_list(Sheet *sheet, const char *heading, const json_t *line, const char *list) {
    json_t *items = gather(line, list);
    char *text = names_show_value(NULL, items);
    sheet_put(sheet, heading, ALIGN_LEFT, "%s", text);
    free(text);
    json_decref(items);
}

// With the figures from `first` to before `end`.
static void put_line(Typesetter *setter, const json_t *line, size_t first, size_t end) {
    const Grid *grid = setter->grid;
    sheet_add_row(&setter->sheet);
    if (stacks_figures(setter)) {
        char *figure = figure_heading(setter, figure_at(grid, first));
        sheet_put(&setter->sheet, "figure", ALIGN_LEFT, "%s", figure);
        free(figure);
    }
    put_keys(setter, json_object_get(line, "keys"));
    Spellings *of_pivot = &setter->spellings[json_object_size(grid->fields)];
    const char *group;
    json_t *value;
    json_object_foreach(grid->groups, group, value) {
        const char *title =
            grid->pivot ? spell(of_pivot, grid->pivot, value, setter->choice->names) : NULL;
        setter->sheet.group = has_groups(setter) ? title : NULL;
        for (size_t i = first; i < end; i++) {
            char *heading = title && !has_groups(setter)
                                ? string_copy(title)
                                : figure_heading(setter, figure_at(grid, i));
            put_cell(setter, heading, json_object_get(json_object_get(line, "cells"), group), i);
            free(heading);
        }
    }
    setter->sheet.group = NULL;
    put_list(&setter->sheet, "labels", line, "labels");
    if (has_times(grid)) put_list(&setter->sheet, "time flags", line, "time_flags");
}

// Where the headings do not say what the numbers are.
static void write_title(const Typesetter *setter, Format format, Text *out) {
    const Grid *grid = setter->grid;
    if (!grid->pivot || json_array_size(grid->figures) != 1) return;
    char *figure = figure_heading(setter, figure_at(grid, 0));
    char *pivot = names_show(setter->choice->names, grid->pivot, field_words(grid->pivot));
    note_write(out, format, "%s, by %s", figure, pivot);
    free(pivot);
    free(figure);
}

static void write_sheet(const Grid *grid, const TableChoice *choice, Format format, Text *out) {
    size_t fields = json_object_size(grid->fields), figures = json_array_size(grid->figures);
    Typesetter setter = {grid, choice, .spellings = NEW(Spellings, fields + 1),
                         .decimals = NEW(int, figures)};
    for (size_t i = 0; i <= fields; i++)
        setter.spellings[i] = (Spellings){json_object(), json_object()};
    for (size_t i = 0; i < figures; i++) setter.decimals[i] = decimals_of(grid, figure_at(grid, i));
    bool stacked = stacks_figures(&setter);
    size_t blocks = stacked ? figures : 1, in_block = stacked ? 1 : figures;
    for (size_t block = 0; block < blocks; block++) {
        for (size_t i = 0; i < json_array_size(grid->lines); i++)
            put_line(&setter, json_array_get(grid->lines, i), block, block + in_block);
    }
    if (!choice->without_notes) write_title(&setter, format, out);
    setter.sheet.shrinks = true;
    sheet_write(&setter.sheet, format, out);
    sheet_free(&setter.sheet);
    for (size_t i = 0; i <= fields; i++) spellings_free(&setter.spellings[i]);
    free(setter.spellings);
    free(setter.decimals);
}

static void write_legend(const Grid *grid, const TableChoice *choice, Format format, Text *out) {
    bool has_length = has_figure(grid, "acceptance_length");
    if (has_length && !choice->without_notes) {
        note_write(out, format, "Acceptance length is 1 + accepted / drafts, pooled over rounds.%s",
                   choice->with_intervals ? " Intervals are 95%, over traces." : "");
    }
    if (has_figure(grid, "speedup") && !choice->without_notes) {
        note_write(out, format, "Speed-up is over no drafts, and leaves out prefill.%s",
                   any_has(grid->rows, "request_tokens_per_s", 0) ? " " CATEGORY_SPEED_NOTE : "");
    }
    if (has_length && choice->with_intervals && any_row(grid->rows, row_has_few_traces)) {
        note_write(out, format, "With fewer than %d traces, an interval is too narrow.",
                   TRACES_FOR_AN_INTERVAL);
    }
    if (has_length && !has_figure(grid, "tokens_per_round") &&
        any_row(grid->rows, row_skips_drafts)) {
        note_write(out, format,
                   "warning: some rounds had no draft, which acceptance length leaves out; the "
                   "column tokens_per_round counts them");
    }
}

bool chosen_write(const Results *results, const TableChoice *choice, Format format, Text *out,
                  Error *err) {
    Grid grid;
    bool ok = grid_make(&grid, results, choice, err);
    if (ok && format_is_for_programs(format)) {
        write_objects(&grid, format, out);
    } else if (ok) {
        write_sheet(&grid, choice, format, out);
        write_legend(&grid, choice, format, out);
        (choice->without_notes ? report_caveats : report_notes)(results, format, out);
    }
    grid_free(&grid);
    return ok;
}
