#include "analysis/figures/data.h"

#include "base/io/escape.h"
#include "base/io/sheet.h"

static const char *const provenance[] = {"labels", "warnings", "device_name",
                                         "build",  "id",       "time_flags"};

// gnuplot knows no quoted line breaks, and would read what follows one as another point.
static void put_on_one_line(json_t *line, const char *name, json_t *value) {
    if (json_object_get(line, name)) return;
    if (json_is_number(value)) {
        json_object_set(line, name, value);
        return;
    }
    Text raw = {0}, plain = {0};
    value_write(&raw, value);
    escape_for_terminal(&plain, text_string(&raw));
    json_put_text(line, name, text_string(&plain));
    text_free(&raw);
    text_free(&plain);
}

static json_t *line_of(const Page *page, const Mark *mark) {
    const Chart *chart = page->chart;
    const ChartPoint *point = mark->point;
    json_t *line = json_object();
    json_put_int(line, "panel", (int64_t)mark->panel + 1);
    json_put_int(line, "series", (int64_t)mark->series + 1);
    json_put_real(line, "x", mark->x + page_has_rows(page));
    json_put_real(line, "y", point->y.value);
    json_put_real(line, "y_low", point->y.low);
    json_put_real(line, "y_high", point->y.high);
    bool stack = chart->kind == CHART_STACKS;
    json_put_real(line, stack ? "y_start" : "y_model", stack ? mark->start : point->guide);
    const char *figure = json_string_value(point_key(point, FIGURE_KEY));
    char *label = chart->y_label[0] || !figure ? string_copy(chart->y_label) : axis_label(figure);
    json_put_text(line, "y_label", label);
    free(label);
    put_on_one_line(line, "panel_name", json_array_get(page->panels, mark->panel));
    put_on_one_line(line, "series_name", json_array_get(page->series, mark->series));
    put_on_one_line(line, chart->x, point_key(point, chart->x));
    for (size_t i = 0; i < json_array_size(page->varying); i++) {
        const char *key = name_at(page->varying, i);
        put_on_one_line(line, key, point_key(point, key));
    }
    for (size_t i = 0; i < COUNT_OF(provenance); i++)
        put_on_one_line(line, provenance[i], json_object_get(point->result.row, provenance[i]));
    return line;
}

void page_write_data(const Page *page, Text *out) {
    json_t *lines = json_array();
    for (size_t i = 0; i < page->count; i++)
        json_array_append_new(lines, line_of(page, &page->marks[i]));
    objects_write(lines, FORMAT_CSV, out);
    json_decref(lines);
}
