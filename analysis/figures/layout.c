#include "analysis/figures/layout.h"

#include "analysis/compare/pairing.h"

#include <math.h>

// What a study compares belongs side by side in one panel.
#define STRATEGIES                                                                                 \
    NAMES("padding", "fault", "drafter", "acceptance", "planner", "query_len", "attention",        \
          "decode_kernel", "cuda_graph")

// Stands for the value of a setting that had no part in a run.
#define NOT_USED "(not used)"
// No chart with more panels, series or rows than this fits, so the search for them ends there.
enum { MAX_GROUPS = MAX_PAGES * MAX_ROWS };

size_t name_index(const json_t *names, const char *name) {
    size_t index = 0;
    while (index < json_array_size(names) && !string_equals(name_at(names, index), name)) index++;
    return index;
}

static bool has_name(const json_t *names, const char *name) {
    return name_index(names, name) < json_array_size(names);
}

// Takes over the value, and returns its index.
static size_t intern(json_t *list, json_t *value) {
    size_t index = 0;
    while (index < json_array_size(list) && !json_equal(json_array_get(list, index), value))
        index++;
    if (index == json_array_size(list)) json_array_append(list, value);
    json_decref(value);
    return index;
}

static const char *usual_series_key(const Chart *chart, const json_t *varying) {
    for (const char *const *key = STRATEGIES; *key; key++) {
        if (has_name(varying, *key) && !string_equals(*key, chart->x)) return *key;
    }
    const char *best = NULL;
    size_t most = 0;
    for (size_t i = 0; i < json_array_size(varying); i++) {
        const char *key = name_at(varying, i);
        size_t values = chart_values(chart, key), merit = values > MAX_SERIES ? 1 : values;
        if (string_equals(key, chart->x) || string_equals(key, FIGURE_KEY) || merit <= most)
            continue;
        best = key;
        most = merit;
    }
    return best;
}

static json_t *choose_series_keys(const Chart *chart, const json_t *by, const json_t *varying) {
    json_t *keys = json_array();
    for (size_t i = 0; chart->kind != CHART_STACKS && i < json_array_size(by); i++) {
        const char *key = name_at(by, i);
        if (chart_values(chart, key) && !string_equals(key, chart->x))
            intern(keys, json_string(key));
    }
    if (json_array_size(keys)) return keys;
    const char *key = chart->series ? chart->series : usual_series_key(chart, varying);
    if (key && !string_equals(key, chart->x)) intern(keys, json_string(key));
    return keys;
}

static json_t *choose_panel_keys(const Page *page) {
    json_t *keys = json_array();
    for (size_t i = 0; i < json_array_size(page->varying); i++) {
        const char *key = name_at(page->varying, i);
        if (string_equals(key, page->chart->x) || has_name(page->series_keys, key)) continue;
        // A scatter joins no points, so only runs that cannot share axes are parted.
        if (page->chart->kind == CHART_SCATTER && !string_equals(key, "device_name") &&
            !string_equals(key, FIGURE_KEY))
            continue;
        intern(keys, json_string(key));
    }
    return keys;
}

// A group is an object with the values that some keys have in a panel, a series or a row.
static json_t *group_of(const ChartPoint *point, const json_t *names) {
    json_t *group = json_object();
    for (size_t i = 0; i < json_array_size(names); i++)
        json_object_set(group, name_at(names, i), point_key(point, name_at(names, i)));
    return group;
}

// Whether `group` has every value that `keys` has.
static bool belongs(json_t *keys, const json_t *group) {
    const char *name;
    json_t *value;
    json_object_foreach(keys, name, value) {
        if (!json_equal(value, json_object_get(group, name))) return false;
    }
    return true;
}

static bool point_belongs(const ChartPoint *point, const json_t *group, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *value = point_key(point, name_at(names, i));
        if (value && !json_equal(value, json_object_get(group, name_at(names, i)))) return false;
    }
    return true;
}

// Numbers rise; names keep the order in which they came.
static bool comes_before(const json_t *keys, const json_t *group, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *a = json_object_get(keys, name_at(names, i));
        const json_t *b = json_object_get(group, name_at(names, i));
        if (json_equal(a, b)) continue;
        return json_is_number(a) && json_is_number(b) &&
               json_number_value(a) < json_number_value(b);
    }
    return false;
}

// Keeps `groups` the fewest such that every point offered belongs to one.
static void offer_group(json_t *groups, const ChartPoint *point, const json_t *names) {
    for (size_t i = 0; i < json_array_size(groups); i++) {
        if (point_belongs(point, json_array_get(groups, i), names)) return;
    }
    json_t *group = group_of(point, names);
    for (size_t i = json_array_size(groups); i-- > 0;) {
        if (belongs(json_array_get(groups, i), group)) json_array_remove(groups, i);
    }
    size_t place = 0;
    while (place < json_array_size(groups) &&
           !comes_before(group, json_array_get(groups, place), names))
        place++;
    json_array_insert_new(groups, place, group);
}

// Over the whole chart, so that every panel has them in one order. False if there are too many.
static bool list_groups(const Chart *chart, const json_t *names, json_t *groups) {
    for (size_t i = 0; i < chart->count && json_array_size(groups) <= MAX_GROUPS; i++)
        offer_group(groups, &chart->points[i], names);
    return json_array_size(groups) <= MAX_GROUPS;
}

static void add_mark(Page *page, Mark mark) {
    page->marks = grow(page->marks, &page->capacity, page->count + 1, sizeof(Mark));
    page->marks[page->count++] = mark;
}

// A chart as one page of any size, whose three lists are of groups.
typedef struct {
    Page page;
    json_t *panel_keys, *x_key;
} Arrangement;

static double place_of(Arrangement *whole, const ChartPoint *point) {
    if (page_has_rows(&whole->page))
        return (double)intern(whole->page.rows, group_of(point, whole->x_key));
    const json_t *x = point_key(point, whole->page.chart->x);
    return json_is_number(x) ? json_number_value(x) : NAN;
}

// `members` has room for all the chart's points.
static void fill_panel(Arrangement *whole, size_t panel, const ChartPoint **members) {
    Page *page = &whole->page;
    const Chart *chart = page->chart;
    json_t *groups = json_array();
    size_t count = 0;
    for (const ChartPoint *point = chart->points; point < chart->points + chart->count; point++) {
        if (!point_belongs(point, json_array_get(page->panels, panel), whole->panel_keys)) continue;
        members[count++] = point;
        offer_group(groups, point, page->series_keys);
    }
    for (size_t i = 0; i < json_array_size(groups); i++) {
        json_t *group = json_array_get(groups, i);
        size_t series = intern(page->series, json_incref(group));
        for (size_t j = 0; j < count; j++) {
            if (!point_belongs(members[j], group, page->series_keys)) continue;
            double x = place_of(whole, members[j]);
            if (isfinite(x))
                add_mark(page,
                         (Mark){.point = members[j], .panel = panel, .series = series, .x = x});
        }
    }
    json_decref(groups);
}

static int in_drawing_order(const void *first, const void *second) {
    const Mark *a = first, *b = second;
    if (a->panel != b->panel) return a->panel < b->panel ? -1 : 1;
    if (a->series != b->series) return a->series < b->series ? -1 : 1;
    if (a->x != b->x) return a->x < b->x ? -1 : 1;
    return (a->point > b->point) - (a->point < b->point);
}

static Page page_new(const Chart *chart, json_t *varying, json_t *series_keys) {
    return (Page){.chart = chart,
                  .panels = json_array(),
                  .series = json_array(),
                  .rows = json_array(),
                  .figures = json_array(),
                  .varying = varying,
                  .series_keys = series_keys};
}

static void page_free(Page *page) {
    free(page->name);
    free(page->marks);
    json_decref(page->panels);
    json_decref(page->series);
    json_decref(page->rows);
    json_decref(page->figures);
    json_decref(page->series_keys);
    json_decref(page->varying);
}

static size_t shares(const json_t *groups, size_t most) {
    return (size_t)max_int(1, divide_up((int)json_array_size(groups), (int)most));
}

// So that the figure is no taller than a sheet of paper.
static size_t panels_per_page(const Page *whole) {
    size_t rows = json_array_size(whole->rows);
    return rows > MAX_ROWS / 2 ? MAX_PANELS / 2 : MAX_PANELS;
}

static size_t count_pages(const Page *whole) {
    return shares(whole->panels, panels_per_page(whole)) * shares(whole->series, MAX_SERIES) *
           shares(whole->rows, MAX_ROWS);
}

// False if it would fill too many pages.
static bool arrange(Arrangement *whole, const Chart *chart, const json_t *by) {
    json_t *varying = chart_varying(chart);
    Page *page = &whole->page;
    *page = page_new(chart, varying, choose_series_keys(chart, by, varying));
    whole->panel_keys = choose_panel_keys(page);
    whole->x_key = json_pack("[s]", chart->x);
    if (!list_groups(chart, page->series_keys, page->series) ||
        !list_groups(chart, whole->panel_keys, page->panels) ||
        (page_has_rows(page) && !list_groups(chart, whole->x_key, page->rows)) ||
        count_pages(page) > MAX_PAGES)
        return false;
    const ChartPoint **members = NEW(const ChartPoint *, chart->count);
    for (size_t i = 0; i < json_array_size(page->panels); i++) fill_panel(whole, i, members);
    free(members);
    if (page->count) qsort(page->marks, page->count, sizeof(Mark), in_drawing_order);
    return count_pages(page) <= MAX_PAGES;
}

static void append_name(json_t *list, char *name) {
    json_array_append_new(list, json_string(name));
    free(name);
}

static void name_share(json_t *to, const json_t *groups, const json_t *fields, size_t share,
                       size_t most, Names *names) {
    for (size_t i = share * most; i < (share + 1) * most && i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        bool unused = json_object_size(group) == 0 && json_array_size(fields) > 0;
        append_name(to, unused ? names_show(names, NOT_USED, string_copy(NOT_USED))
                               : keys_named(group, fields, VALUES_ALONE, names));
    }
}

static void add_panel(Page *page, const Arrangement *whole, size_t panel, Names *names) {
    const json_t *group = json_array_get(whole->page.panels, panel);
    Naming naming = page->chart->y_label[0] ? WITH_SETTINGS : WITH_UNITS;
    append_name(page->panels, keys_named(group, whole->panel_keys, naming, names));
    json_t *figure = json_object_get(group, FIGURE_KEY);
    json_array_append(page->figures, figure ? figure : json_null());
}

static Page cut_page(const Arrangement *arrangement, size_t index, Names *names) {
    const Page *whole = &arrangement->page;
    size_t rows = shares(whole->rows, MAX_ROWS), series = shares(whole->series, MAX_SERIES);
    size_t panel_share = index / rows / series, series_share = index / rows % series;
    size_t row_share = index % rows, last_panel = SIZE_MAX;
    Page page =
        page_new(whole->chart, json_incref(whole->varying), json_incref(whole->series_keys));
    name_share(page.series, whole->series, whole->series_keys, series_share, MAX_SERIES, names);
    name_share(page.rows, whole->rows, arrangement->x_key, row_share, MAX_ROWS, names);
    double stacked[MAX_PANELS][MAX_ROWS] = {0};
    for (size_t i = 0; i < whole->count; i++) {
        Mark mark = whole->marks[i];
        size_t row = page_has_rows(whole) ? (size_t)mark.x : 0;
        if (mark.panel / panels_per_page(whole) != panel_share ||
            mark.series / MAX_SERIES != series_share || row / MAX_ROWS != row_share)
            continue;
        if (mark.panel != last_panel) add_panel(&page, arrangement, mark.panel, names);
        last_panel = mark.panel;
        mark.panel = json_array_size(page.panels) - 1;
        mark.series %= MAX_SERIES;
        if (page_has_rows(whole)) mark.x = (double)(row % MAX_ROWS);
        if (page.chart->kind == CHART_STACKS) {
            mark.start = stacked[mark.panel][row % MAX_ROWS];
            stacked[mark.panel][row % MAX_ROWS] += mark.point->y.value;
        }
        add_mark(&page, mark);
    }
    return page;
}

bool pages_lay_out(const Chart *chart, const json_t *by, Names *names, Pages *pages, Error *err) {
    Arrangement whole;
    bool ok = arrange(&whole, chart, by) ||
              error_input(err, "%s would fill more than %d pages; narrow it with --where",
                          chart->name, MAX_PAGES);
    pages->count = 0;
    for (size_t i = 0; ok && i < count_pages(&whole.page); i++) {
        Page page = cut_page(&whole, i, names);
        page.name = page_name(chart, pages->count);
        if (page.count) {
            pages->items[pages->count++] = page;
        } else {
            page_free(&page);
        }
    }
    page_free(&whole.page);
    json_decref(whole.panel_keys);
    json_decref(whole.x_key);
    return ok;
}

char *page_name(const Chart *chart, size_t index) {
    return index ? string_format("%s-%zu", chart->name, index + 1) : string_copy(chart->name);
}

double panel_reference(const Page *page, size_t panel) {
    const char *figure = name_at(page->figures, panel);
    bool is_other = figure && !page->chart->y_label[0] && !string_ends_with(figure, "speedup");
    return is_other ? NAN : page->chart->reference;
}

void pages_free(Pages *pages) {
    for (size_t i = 0; i < pages->count; i++) page_free(&pages->items[i]);
    pages->count = 0;
}
