#include "analysis/figures/script.h"

#include "analysis/figures/axis.h"
#include "analysis/figures/frame.h"
#include "analysis/figures/style.h"
#include "analysis/figures/wording.h"
#include "base/io/escape.h"

#include <math.h>

#define AT "screen at_x(%.1f),at_y(%.1f)"
#define GRID "back lt 1 lc rgb '#E2E2E2' lw 0.8"
// gnuplot's own error bars blank out what lies behind their middle.
#define INTERVAL "with vectors nohead lc rgb word(colours, %d) lw 1.2"
#define ROW_FILL 0.72 // the share of a row that its marks take

static void write_label(Text *out, const char *text, double x, double y, const char *options) {
    text_append(out, "set label ");
    escape_for_gnuplot(out, text);
    text_printf(out, " at screen at_x(%.1f),at_y(%.1f+drop) %s\n", x, y, options);
}

static void write_sample(const Page *page, const LegendEntry *entry, Text *out) {
    ChartKind kind = page->chart->kind;
    double left = entry->left, right = left + entry->sample_width, y = entry->middle;
    int style = entry->kind == ENTRY_GUIDE ? GUIDE_STYLE : (int)entry->series + 1;
    if (kind == CHART_STACKS) {
        text_printf(out, "set object rectangle from " AT " to " AT, left, y - 3, right, y + 3);
        text_printf(out, " fc rgb word(fills, %d) lw 0.6 noclip\n", style);
        return;
    }
    if (kind == CHART_LINES || entry->kind == ENTRY_GUIDE)
        text_printf(out, "set arrow from " AT " to " AT " nohead ls %d\n", left, y, right, y,
                    style);
    if (entry->kind == ENTRY_GUIDE) return;
    text_printf(out, "set label '' at " AT " point ls %d\n", (left + right) / 2, y, style);
}

static void write_legend(const Page *page, const Frame *frame, Text *out) {
    for (size_t i = 0; i < frame->legend_count; i++) {
        const LegendEntry *entry = &frame->legend[i];
        if (entry->kind == ENTRY_TITLE) {
            write_label(out, entry->text, entry->left + text_width(entry->text, FONT_SIZE),
                        entry->middle, "right");
        } else {
            write_sample(page, entry, out);
            write_label(out, entry->text, entry->left + entry->sample_width + EDGE, entry->middle,
                        "left");
        }
    }
}

static void write_surround(const Page *page, const Frame *frame, Text *out) {
    text_append(out, "\n# Legend, axis labels and notes\n");
    write_legend(page, frame, out);
    const Box *first = &frame->panels[0], *right = &frame->panels[frame->per_line - 1];
    const Box *last = &frame->panels[json_array_size(page->panels) - 1];
    for (size_t i = 0; i < json_array_size(frame->upright_label); i++) {
        write_label(out, name_at(frame->upright_label, i), EDGE + LINE_HEIGHT * ((double)i + 0.5),
                    (first->top + last->top + last->height) / 2, "center rotate by 90");
    }
    double latest = frame->width - EDGE - text_width(frame->level_label, FONT_SIZE) / 2;
    write_label(out, frame->level_label,
                fmin((first->left + right->left + right->width) / 2, latest), frame->level_middle,
                "center");
    for (size_t i = 0; i < json_array_size(frame->notes); i++) {
        write_label(out, name_at(frame->notes, i), EDGE,
                    frame->notes_top + NOTE_LINE_HEIGHT * ((double)i + 0.5),
                    "left font small tc rgb '#444444'");
    }
}

static void write_axis(char letter, const Axis *axis, Text *out) {
    text_printf(out, "set %crange [%.9g:%.9g]\n", letter, axis->low, axis->high);
    if (axis->logarithmic) text_printf(out, "set logscale %c\n", letter);
    text_printf(out, "set %ctics offset %s (", letter,
                letter == 'x' ? "0,0.35-drop/10" : "0.5,-drop/10");
    for (size_t i = 0; i < axis->tick_count; i++) {
        text_printf(out, "%s'%s' %.9g", i ? ", " : "", tick_label(axis, axis->ticks[i]).text,
                    axis->ticks[i]);
    }
    text_append(out, ")\n");
}

// As labels, because gnuplot reads a tick's name as a format.
static void write_rows(const Frame *frame, size_t panel, Text *out) {
    const Box *box = &frame->panels[panel];
    size_t rows = json_array_size(frame->rows);
    text_printf(out, "set yrange [%zu.5:0.5]\nunset ytics\n", rows);
    for (size_t i = 0; panel % frame->per_line == 0 && i < rows; i++) {
        write_label(out, name_at(frame->rows, i), box->left - 4,
                    box->top + box->height * ((double)i + 0.5) / (double)rows, "right");
    }
}

static void write_bands(const Page *page, Text *out) {
    for (size_t row = 2; row <= json_array_size(page->rows); row += 2) {
        text_printf(out,
                    "set object rectangle from graph 0, first %zu.5 to graph 1, first %zu.5 "
                    "behind fc rgb '#F3F3F3' fs solid 1 noborder\n",
                    row - 1, row);
    }
}

static void write_axes(const Page *page, const Frame *frame, size_t panel, Text *out) {
    const Box *box = &frame->panels[panel];
    bool rows = page_has_rows(page);
    Axis y = y_axis(page, panel, rows ? box->width : box->height);
    text_append(out, "unset logscale\n");
    write_axis(rows ? 'x' : 'y', &y, out);
    if (rows) {
        write_rows(frame, panel, out);
    } else {
        Axis x = x_axis(page, box->width);
        write_axis('x', &x, out);
    }
    text_printf(out, "set grid %ctics " GRID "\n", rows ? 'x' : 'y');
    if (page->chart->kind == CHART_DOTS) write_bands(page, out);
    double level = page->chart->reference;
    if (!isfinite(level)) return;
    text_printf(out,
                rows ? "set arrow from first %g, graph 0 to first %g, graph 1"
                     : "set arrow from graph 0, first %g to graph 1, first %g",
                level, level);
    text_printf(out, " nohead back ls %d\n", REFERENCE_STYLE);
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
    text_printf(plot, "%sdata skip 1 using (of(%d,%d,%s))", plot->length ? ", \\\n     " : "plot ",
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

static void write_panel(const Page *page, const Frame *frame, size_t panel, Text *out) {
    const Box *box = &frame->panels[panel];
    text_printf(out,
                "\n# Panel %zu\nset margins at screen at_x(%.1f), at screen at_x(%.1f), "
                "at screen at_y(%.1f), at screen at_y(%.1f)\n",
                panel + 1, box->left, box->left + box->width, box->top + box->height, box->top);
    const json_t *title = json_array_get(frame->titles, panel);
    for (size_t i = 0, lines = json_array_size(title); i < lines; i++) {
        write_label(out, name_at(title, i), box->left + box->width / 2,
                    box->top - LINE_HEIGHT * ((double)(lines - i) - 0.4), "center");
    }
    write_axes(page, frame, panel, out);
    Text plot = {0};
    for (size_t i = 0; i < json_array_size(page->series); i++)
        (page_has_rows(page) ? add_level : add_upright)(page, curve_of(page, panel, i), &plot);
    text_printf(out, "%s\nunset label; unset arrow; unset object\n", text_string(&plot));
    text_free(&plot);
}

void page_write_script(const Page *page, Look look, Text *out) {
    Frame frame = frame_of(page, look.columns);
    style_begin(page->name, look.formats, frame.width, frame.height, out);
    write_surround(page, &frame, out);
    for (size_t i = 0; i < json_array_size(page->panels); i++) write_panel(page, &frame, i, out);
    style_end(out);
    frame_free(&frame);
}
