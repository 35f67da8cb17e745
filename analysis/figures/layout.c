#include "analysis/figures/layout.h"

#include "analysis/compare/pairing.h"
#include "analysis/figures/wording.h"

#include <math.h>

// What a study compares belongs side by side in one panel.
#define STRATEGIES                                                                                 \
    NAMES("padding", "fault", "drafter", "acceptance", "planner", "query_len", "attention",        \
          "decode_kernel", "cuda_graph")

size_t name_index(const json_t *names, const char *name) {
    size_t index = 0;
    while (index < json_array_size(names) && !string_equals(name_at(names, index), name)) index++;
    return index;
}

static bool has_name(const json_t *names, const char *name) {
    return name_index(names, name) < json_array_size(names);
}

// Takes over the name.
static size_t intern(json_t *names, char *name) {
    size_t index = name_index(names, name);
    if (index == json_array_size(names)) json_array_append_new(names, json_string(name));
    free(name);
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
        if (string_equals(key, chart->x) || merit <= most) continue;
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
            intern(keys, string_copy(key));
    }
    if (json_array_size(keys)) return keys;
    const char *key = chart->series ? chart->series : usual_series_key(chart, varying);
    if (key && !string_equals(key, chart->x)) intern(keys, string_copy(key));
    return keys;
}

static json_t *choose_panel_keys(const Page *page) {
    json_t *keys = json_array();
    for (size_t i = 0; i < json_array_size(page->varying); i++) {
        const char *key = name_at(page->varying, i);
        if (string_equals(key, page->chart->x) || has_name(page->series_keys, key)) continue;
        // A scatter joins no points, so only runs that cannot share axes are parted.
        if (page->chart->kind == CHART_SCATTER && !string_equals(key, "device_name")) continue;
        intern(keys, string_copy(key));
    }
    return keys;
}

// Whether `group` has the value of each of `names` that `keys` has.
static bool belongs(const json_t *keys, const json_t *group, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *value = json_object_get(keys, name_at(names, i));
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

// Keeps `groups` the fewest such that every set of keys offered belongs to one.
static void offer_group(json_t *groups, json_t *keys, const json_t *names) {
    for (size_t i = 0; i < json_array_size(groups); i++) {
        if (belongs(keys, json_array_get(groups, i), names)) return;
    }
    for (size_t i = json_array_size(groups); i-- > 0;) {
        if (belongs(json_array_get(groups, i), keys, names)) json_array_remove(groups, i);
    }
    size_t place = 0;
    while (place < json_array_size(groups) &&
           !comes_before(keys, json_array_get(groups, place), names))
        place++;
    json_array_insert(groups, place, keys);
}

static char *value_name(const json_t *keys, const json_t *names) {
    char *name = keys_listed(keys, names);
    if (name[0] || json_array_size(names) == 0) return name;
    free(name);
    return string_copy(NOT_USED);
}

// Lists the names over the whole chart first, so that every panel has them in one order.
static void list_names(const Chart *chart, const json_t *keys, json_t *names) {
    json_t *groups = json_array();
    for (size_t i = 0; i < chart->count; i++) offer_group(groups, chart->points[i].keys, keys);
    for (size_t i = 0; i < json_array_size(groups); i++)
        intern(names, value_name(json_array_get(groups, i), keys));
    json_decref(groups);
}

static void add_mark(Page *page, Mark mark) {
    page->marks = grow(page->marks, &page->capacity, page->count + 1, sizeof(Mark));
    page->marks[page->count++] = mark;
}

static double place_of(Page *page, const ChartPoint *point, const json_t *x_key) {
    if (page_has_rows(page)) return (double)intern(page->rows, value_name(point->keys, x_key));
    return json_real_or(point->keys, page->chart->x, NAN);
}

static void fill_panel(Page *page, const json_t *panel, const json_t *panel_keys,
                       const json_t *x_key) {
    const Chart *chart = page->chart;
    size_t index = json_array_size(page->panels);
    char *title = keys_described(panel, panel_keys);
    json_array_append_new(page->panels, json_string(title));
    free(title);

    json_t *groups = json_array();
    for (const ChartPoint *point = chart->points; point < chart->points + chart->count; point++) {
        if (belongs(point->keys, panel, panel_keys))
            offer_group(groups, point->keys, page->series_keys);
    }
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        size_t series = intern(page->series, value_name(group, page->series_keys));
        for (const ChartPoint *point = chart->points; point < chart->points + chart->count;
             point++) {
            if (!belongs(point->keys, panel, panel_keys)) continue;
            if (!belongs(point->keys, group, page->series_keys)) continue;
            double x = place_of(page, point, x_key);
            if (isfinite(x))
                add_mark(page, (Mark){.point = point, .panel = index, .series = series, .x = x});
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
                  .varying = varying,
                  .series_keys = series_keys};
}

static void page_free(Page *page) {
    free(page->name);
    free(page->marks);
    json_decref(page->panels);
    json_decref(page->series);
    json_decref(page->rows);
    json_decref(page->series_keys);
    json_decref(page->varying);
}

// As one page of any size.
static Page arrange(const Chart *chart, const json_t *by) {
    json_t *varying = chart_varying(chart);
    Page page = page_new(chart, varying, choose_series_keys(chart, by, varying));
    json_t *panel_keys = choose_panel_keys(&page), *panels = json_array();
    json_t *x_key = json_pack("[s]", chart->x);
    list_names(chart, page.series_keys, page.series);
    if (page_has_rows(&page)) list_names(chart, x_key, page.rows);
    for (size_t i = 0; i < chart->count; i++)
        offer_group(panels, chart->points[i].keys, panel_keys);
    for (size_t i = 0; i < json_array_size(panels); i++)
        fill_panel(&page, json_array_get(panels, i), panel_keys, x_key);
    if (page.count) qsort(page.marks, page.count, sizeof(Mark), in_drawing_order);
    json_decref(x_key);
    json_decref(panels);
    json_decref(panel_keys);
    return page;
}

static size_t shares(const json_t *names, int most) {
    return (size_t)max_int(1, divide_up((int)json_array_size(names), most));
}

static void copy_share(json_t *to, const json_t *from, size_t share, size_t most) {
    for (size_t i = share * most; i < (share + 1) * most && i < json_array_size(from); i++)
        json_array_append(to, json_array_get(from, i));
}

// So that the figure is no taller than a sheet of paper.
static size_t panels_per_page(const Page *whole) {
    size_t rows = json_array_size(whole->rows);
    return rows > MAX_ROWS / 2 ? MAX_PANELS / 2 : MAX_PANELS;
}

static Page cut_page(const Page *whole, size_t panel_share, size_t series_share, size_t row_share) {
    Page page =
        page_new(whole->chart, json_incref(whole->varying), json_incref(whole->series_keys));
    copy_share(page.series, whole->series, series_share, MAX_SERIES);
    copy_share(page.rows, whole->rows, row_share, MAX_ROWS);
    double stacked[MAX_PANELS][MAX_ROWS] = {0};
    for (size_t i = 0; i < whole->count; i++) {
        Mark mark = whole->marks[i];
        size_t row = page_has_rows(whole) ? (size_t)mark.x : 0;
        if (mark.panel / panels_per_page(whole) != panel_share ||
            mark.series / MAX_SERIES != series_share || row / MAX_ROWS != row_share)
            continue;
        mark.panel = intern(page.panels, string_copy(name_at(whole->panels, mark.panel)));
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

bool pages_lay_out(const Chart *chart, const json_t *by, Pages *pages, Error *err) {
    Page whole = arrange(chart, by);
    size_t series = shares(whole.series, MAX_SERIES), rows = shares(whole.rows, MAX_ROWS);
    size_t count = shares(whole.panels, (int)panels_per_page(&whole)) * series * rows;
    bool ok =
        count <= MAX_PAGES ||
        error_input(err, "%s would fill %zu pages, and %d is the most; narrow it with --where",
                    chart->name, count, MAX_PAGES);
    pages->count = 0;
    for (size_t i = 0; ok && i < count; i++) {
        Page page = cut_page(&whole, i / rows / series, i / rows % series, i % rows);
        page.name = pages->count ? string_format("%s-%zu", chart->name, pages->count + 1)
                                 : string_copy(chart->name);
        if (page.count) {
            pages->items[pages->count++] = page;
        } else {
            page_free(&page);
        }
    }
    page_free(&whole);
    return ok;
}

void pages_free(Pages *pages) {
    for (size_t i = 0; i < pages->count; i++) page_free(&pages->items[i]);
    pages->count = 0;
}
