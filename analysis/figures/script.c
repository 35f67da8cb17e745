#include "analysis/figures/script.h"

#include "analysis/figures/axis.h"
#include "analysis/figures/fonts.h"
#include "analysis/figures/notes.h"
#include "base/io/escape.h"

#include <math.h>
#include <string.h>

// gnuplot's own error bars blank out what lies behind their middle.
#define INTERVAL "with vectors nohead lc rgb word(colours, %d) lw 1.2"
#define ROW_FILL 0.72 // the share of a row that its marks take
enum { GUIDE_STYLE = 20, LONG_ROW_NAME = 24 };

__asm__(".pushsection .rodata\n"
        ".local figure_layout\n"
        "figure_layout: .incbin \"analysis/figures/layout.gp\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char figure_layout[] __attribute__((visibility("hidden")));

static const char styles[] =
    "# Okabe and Ito's colours, but for grey in place of yellow. Marker and dash alone also tell\n"
    "# the series apart, and open markers let series that coincide show through.\n"
    "colours = '#0072B2 #D55E00 #009E73 #000000 #CC79A7 #E69F00 #56B4E9 #666666'\n"
    "dashes = 'solid (6,3) (9,3,2,3) (3,3) (12,4) solid (6,3) (9,3,2,3)'\n"
    "markers = '6 4 8 2 12 10 7 5'; marker_sizes = '1 0.9 1.15 0.9 1.15 1.15 0.8 0.75'\n"
    "# These differ in lightness too, for grey print.\n"
    "fills = '#005A94 #F5C766 #000000 #2FB592 #FFFFFF'\n";

static double width_of(const Page *page, Look look) {
    for (size_t i = 0; i < json_array_size(page->rows); i++) {
        if (strlen(name_at(page->rows, i)) > LONG_ROW_NAME) return look.wide;
    }
    return json_array_size(page->panels) > 1 ? look.wide : look.narrow;
}

// Takes over the text.
static void write_string(Text *out, const char *variable, char *text) {
    text_printf(out, "%s = ", variable);
    escape_for_gnuplot(out, text);
    text_append(out, "\n");
    free(text);
}

static void write_array(Text *out, const char *size, const char *variable, const json_t *texts) {
    text_printf(out, "%s = %zu\n", size, json_array_size(texts));
    if (json_array_size(texts) == 0) return;
    text_printf(out, "array %s[%s] = [", variable, size);
    for (size_t i = 0; i < json_array_size(texts); i++) {
        if (i) text_append(out, ", ");
        escape_for_gnuplot(out, name_at(texts, i));
    }
    text_append(out, "]\n");
}

// NULL if the legend needs none.
static json_t *legend_title(const Page *page, Names *names) {
    Text title = {0};
    for (size_t i = 0; i < json_array_size(page->series_keys); i++) {
        const char *key = name_at(page->series_keys, i);
        if (string_equals(key, FIGURE_KEY)) continue;
        char *name = names_show(names, key, field_words(key));
        if (name[0]) text_printf(&title, "%s%s", title.length ? ", " : "", name);
        free(name);
    }
    json_t *text = title.length ? json_sprintf("%s:", title.data) : NULL;
    text_free(&title);
    return text;
}

static void write_legend(const Page *page, Names *names, Text *out) {
    json_t *texts = json_array();
    Text looks = {0};
    if (json_array_append_new(texts, legend_title(page, names)) == 0) text_append(&looks, "0, ");
    size_t series = json_array_size(page->series_keys) ? json_array_size(page->series) : 0;
    for (size_t i = 0; i < series; i++) {
        json_array_append(texts, json_array_get(page->series, i));
        text_printf(&looks, "%zu, ", i + 1);
    }
    if (page->chart->guide) {
        char *guide = names_show(names, page->chart->guide, string_copy(page->chart->guide));
        json_array_append_new(texts, json_string(guide));
        text_printf(&looks, "%d, ", GUIDE_STYLE);
        free(guide);
    }
    write_array(out, "entries", "legend", texts);
    if (looks.length)
        text_printf(out, "array legend_style[entries] = [%.*s]\n", (int)looks.length - 2,
                    looks.data);
    text_free(&looks);
    json_decref(texts);
}

static void write_words(const Page *page, Look look, Text *out) {
    const Chart *chart = page->chart;
    const char *figure = json_string_value(point_key(page->marks[0].point, FIGURE_KEY));
    // The user's name for a figure replaces a label only where that is of the figure itself.
    bool is_plain = figure && chart_values(chart, FIGURE_KEY) == 1 && !chart->is_paired;
    char *y = names_show(look.names, chart->y_label, string_copy(chart->y_label));
    if (is_plain) y = names_show(look.names, figure, y);
    char *x = names_show(look.names, chart->x, axis_label(chart->x));
    write_string(out, "x_label", page_has_rows(page) ? y : x);
    write_string(out, "y_label", page_has_rows(page) ? x : y);
    write_legend(page, look.names, out);
    write_array(out, "panels", "titles", page->panels);
    write_array(out, "rows", "row", page->rows);
    write_string(out, "caveats", page_caveats(page));
    write_string(out, "notes", page_notes(page, look.names));
    if (look.without_notes) text_append(out, "notes = ''\n");
    Text missing = {0};
    glyphs_look_up(text_string(out), look.glyphs);
    glyphs_list_missing(look.glyphs, &missing);
    write_string(out, "lacking", text_take(&missing));
}

static void write_axis(char letter, size_t panel, Axis axis, Text *out) {
    text_printf(out, "%c_axis[%zu] = '%.9g %.9g %d", letter, panel + 1, axis.low, axis.high,
                axis.logarithmic);
    for (size_t i = 0; i < axis.tick_count; i++)
        text_printf(out, "  %s %.9g", tick_label(&axis, axis.ticks[i]).text, axis.ticks[i]);
    text_append(out, "'\n");
}

// The marks of one series in one panel.
typedef struct {
    int panel, series; // from 1, as in the data
    bool has_values, has_intervals, has_guides;
} Curve;

static Curve curve_of(const Page *page, size_t panel, size_t series) {
    Curve curve = {.panel = (int)panel + 1, .series = (int)series + 1};
    for (const Mark *mark = page->marks; mark < page->marks + page->count; mark++) {
        if (mark->panel != panel || mark->series != series) continue;
        curve.has_values |= isfinite(mark->point->y.value);
        curve.has_intervals |= mark->point->y.low < mark->point->y.high;
        curve.has_guides |= isfinite(mark->point->guide);
    }
    return curve;
}

// Starts one item of the plot command, up to its first column.
static void begin_item(Text *plot, Curve curve, const char *first_column) {
    text_printf(plot, "%sdata skip 1 using (of(%d,%d,%s))", plot->length ? ", \\\n    " : "plot ",
                curve.panel, curve.series, first_column);
}

static void add_upright(const Page *page, Curve curve, Text *plot) {
    bool lines = page->chart->kind == CHART_LINES;
    if (curve.has_guides) {
        begin_item(plot, curve, "$3");
        text_printf(plot, ":7 with lines ls %d", GUIDE_STYLE);
        if (lines && json_array_size(page->series) > 1)
            text_printf(plot, " lc rgb word(colours, %d)", curve.series);
    }
    if (curve.has_intervals) {
        begin_item(plot, curve, "$3");
        text_printf(plot, ":5:(0):($6-$5) " INTERVAL, curve.series);
    }
    if (!curve.has_values) return;
    begin_item(plot, curve, "$3");
    text_printf(plot, ":4 with %s ls %d", lines ? "linespoints" : "points", curve.series);
}

static void add_level(const Page *page, Curve curve, Text *plot) {
    if (!curve.has_values) return;
    if (page->chart->kind == CHART_STACKS) {
        begin_item(plot, curve, "$7+$4/2");
        text_printf(plot, ":3:($4/2):(%g) with boxxyerror lc rgb word(fills, %d) lw 0.6",
                    ROW_FILL / 2, curve.series);
        return;
    }
    double shift = ROW_FILL * ((curve.series - 0.5) / (double)json_array_size(page->series) - 0.5);
    if (curve.has_intervals) {
        begin_item(plot, curve, "$5");
        text_printf(plot, ":($3%+.3f):($6-$5):(0) " INTERVAL, shift, curve.series);
    }
    begin_item(plot, curve, "$4");
    text_printf(plot, ":($3%+.3f) with points ls %d", shift, curve.series);
}

static void write_panel(const Page *page, size_t panel, Text *out) {
    bool rows = page_has_rows(page);
    write_axis('x', panel, rows ? y_axis(page, panel) : x_axis(page), out);
    if (rows) {
        text_printf(out, "y_axis[%zu] = ''\n", panel + 1);
    } else {
        write_axis('y', panel, y_axis(page, panel), out);
    }
    double level = panel_reference(page, panel);
    text_printf(out, "reference[%zu] = '", panel + 1);
    if (isfinite(level)) text_printf(out, "%g", level);
    Text plot = {0};
    for (size_t i = 0; i < json_array_size(page->series); i++)
        (rows ? add_level : add_upright)(page, curve_of(page, panel, i), &plot);
    text_printf(out, "'\nplots[%zu] = '%s'\n", panel + 1, text_string(&plot));
    text_free(&plot);
}

void page_write_script(const Page *page, Look look, Text *out) {
    static const char *const kinds[] = {[CHART_LINES] = "lines",
                                        [CHART_SCATTER] = "scatter",
                                        [CHART_DOTS] = "dots",
                                        [CHART_STACKS] = "stacks"};
    text_printf(out,
                SCRIPT_START " and run 'gnuplot %s.gp' in its folder.\n"
                             "name = '%s'\nformats = '%s'\n"
                             "width = %g; height = %g  # points, 72 to the inch; a height of 0 is "
                             "as much as it needs\n"
                             "font = '%s'; font_size = %g; dots_per_inch = 300\n%s\n",
                page->name, page->name, look.formats, width_of(page, look), look.height, look.font,
                look.font_size, styles);
    write_words(page, look, out);
    text_printf(out,
                "\nkind = '%s'; marks_in_a_row = %zu\narray x_axis[panels]; array y_axis[panels]; "
                "array reference[panels]; array plots[panels]\n",
                kinds[page->chart->kind],
                page->chart->kind == CHART_DOTS ? json_array_size(page->series) : 1);
    for (size_t i = 0; i < json_array_size(page->panels); i++) write_panel(page, i, out);
    text_append(out, figure_layout);
}
