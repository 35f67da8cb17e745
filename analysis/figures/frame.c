#include "analysis/figures/frame.h"

#include "analysis/figures/axis.h"
#include "analysis/figures/notes.h"
#include "analysis/figures/wording.h"

#include <math.h>

// 3.33 and 7 inches, as in the ACM and USENIX templates.
#define ONE_COLUMN 240.0
#define TWO_COLUMNS 504.0
#define GAP 5.0
#define LINE_SAMPLE_WIDTH 20.0
#define SPOT_SAMPLE_WIDTH 7.0
#define MIN_ROWS_HEIGHT 32.0
#define ENTRY_GAP 9.0
#define MAX_ROW_NAME_SHARE 0.45 // of the width
#define PANEL_SHAPE 0.72        // height over width
#define MIN_PANEL_HEIGHT 80.0
#define MAX_PANEL_HEIGHT 125.0

static void add_entry(Frame *frame, LegendEntry entry, const char *text) {
    entry.text = text_fitted(text, FONT_SIZE, frame->width - 3 * EDGE - entry.sample_width);
    frame->legend[frame->legend_count++] = entry;
}

static void add_legend_title(Frame *frame, const json_t *keys) {
    Text title = {0};
    for (size_t i = 0; i < json_array_size(keys); i++) {
        char *name = field_words(name_at(keys, i));
        text_printf(&title, "%s%s", name, i + 1 < json_array_size(keys) ? ", " : ":");
        free(name);
    }
    add_entry(frame, (LegendEntry){.kind = ENTRY_TITLE}, text_string(&title));
    text_free(&title);
}

static void list_legend(Frame *frame, const Page *page) {
    LegendEntry entry = {.kind = ENTRY_SERIES,
                         .sample_width = page->chart->kind == CHART_LINES ? LINE_SAMPLE_WIDTH
                                                                          : SPOT_SAMPLE_WIDTH};
    if (json_array_size(page->series_keys)) {
        add_legend_title(frame, page->series_keys);
        for (; entry.series < json_array_size(page->series); entry.series++)
            add_entry(frame, entry, name_at(page->series, entry.series));
    }
    entry = (LegendEntry){.kind = ENTRY_GUIDE, .sample_width = LINE_SAMPLE_WIDTH};
    if (page->chart->guide) add_entry(frame, entry, page->chart->guide);
}

static double entry_width(const LegendEntry *entry) {
    return text_width(entry->text, FONT_SIZE) + ENTRY_GAP +
           (entry->kind == ENTRY_TITLE ? 0 : entry->sample_width + EDGE);
}

// In centred lines no wider than `room`, and returns their number.
static int flow_legend(Frame *frame, double room) {
    int lines = 0;
    for (size_t first = 0, end; first < frame->legend_count; first = end, lines++) {
        double used = entry_width(&frame->legend[first]) - ENTRY_GAP;
        for (end = first + 1; end < frame->legend_count; end++) {
            if (used + entry_width(&frame->legend[end]) > room) break;
            used += entry_width(&frame->legend[end]);
        }
        double left = (frame->width - used) / 2;
        for (size_t i = first; i < end; i++) {
            frame->legend[i].left = left;
            frame->legend[i].middle = EDGE + LINE_HEIGHT * (lines + 0.5);
            left += entry_width(&frame->legend[i]);
        }
    }
    return lines;
}

// As narrow as its fewest lines allow, so that they are of like length.
static void place_legend(Frame *frame, const Page *page) {
    list_legend(frame, page);
    double room = frame->width - 2 * EDGE;
    int lines = flow_legend(frame, room);
    while (room > GAP && flow_legend(frame, room - GAP) == lines) room -= GAP;
    frame->height += LINE_HEIGHT * flow_legend(frame, room);
}

static size_t panels_per_line(const Page *page, int columns) {
    int panels = (int)json_array_size(page->panels);
    int most = page_has_rows(page) ? (columns == 2 ? 3 : 1) : (columns == 2 ? 4 : 1 + (panels > 2));
    return (size_t)divide_up(panels, divide_up(panels, most));
}

static double widest_row_name(Frame *frame, const Page *page) {
    double widest = 0;
    for (size_t i = 0; i < json_array_size(page->rows); i++) {
        char *name =
            text_fitted(name_at(page->rows, i), FONT_SIZE, MAX_ROW_NAME_SHARE * frame->width);
        widest = fmax(widest, text_width(name, FONT_SIZE));
        json_array_append_new(frame->rows, json_string(name));
        free(name);
    }
    return widest;
}

static double widest_tick(const Page *page) {
    double widest = 0;
    for (size_t panel = 0; panel < json_array_size(page->panels); panel++) {
        Axis axis = y_axis(page, panel, MAX_PANEL_HEIGHT);
        for (size_t i = 0; i < axis.tick_count; i++)
            widest = fmax(widest, text_width(tick_label(&axis, axis.ticks[i]).text, FONT_SIZE));
    }
    return widest;
}

static double panel_height(const Page *page, double width) {
    if (!page_has_rows(page))
        return fmin(fmax(PANEL_SHAPE * width, MIN_PANEL_HEIGHT), MAX_PANEL_HEIGHT);
    double series = page->chart->kind == CHART_DOTS ? (double)json_array_size(page->series) : 1;
    double row = fmax(LINE_HEIGHT + 3, 3.5 * series + 5);
    return fmax(row * (double)json_array_size(page->rows), MIN_ROWS_HEIGHT);
}

// Returns the lines of the longest.
static size_t wrap_titles(Frame *frame, const Page *page, double width) {
    size_t most = 0;
    for (size_t i = 0; i < json_array_size(page->panels); i++) {
        json_t *lines = json_array();
        text_wrap(name_at(page->panels, i), FONT_SIZE, width, lines);
        if (json_array_size(lines) > most) most = json_array_size(lines);
        json_array_append_new(frame->titles, lines);
    }
    return most;
}

static void place_panels(Frame *frame, const Page *page, const char *upright) {
    size_t count = json_array_size(page->panels), lines = (count - 1) / frame->per_line + 1;
    bool rows = page_has_rows(page);
    double names = (rows ? widest_row_name(frame, page) : widest_tick(page)) + GAP;
    double between = rows ? 3 * GAP : names + 2 * GAP, across = (double)frame->per_line;
    double room = frame->width - EDGE - names - 2 * GAP - (across - 1) * between;
    double height = panel_height(page, (room - LINE_HEIGHT) / across);

    text_wrap(upright, FONT_SIZE, (double)lines * height + 2 * LINE_HEIGHT, frame->upright_label);
    double label = LINE_HEIGHT * (double)json_array_size(frame->upright_label) + EDGE;
    double width = (room - label) / across;
    double title = LINE_HEIGHT * (double)wrap_titles(frame, page, width + GAP) + GAP;
    for (size_t i = 0; i < count; i++) {
        size_t place = i % frame->per_line;
        if (place == 0) frame->height += title + height + LINE_HEIGHT + EDGE;
        frame->panels[i] = (Box){.left = EDGE + label + names + (double)place * (width + between),
                                 .top = frame->height - height - LINE_HEIGHT - EDGE,
                                 .width = width,
                                 .height = height};
    }
}

static int usual_columns(const Page *page) {
    for (size_t i = 0; i < json_array_size(page->rows); i++) {
        if (text_width(name_at(page->rows, i), FONT_SIZE) > MAX_ROW_NAME_SHARE * ONE_COLUMN)
            return 2;
    }
    return json_array_size(page->panels) > 1 ? 2 : 1;
}

Frame frame_of(const Page *page, int columns) {
    if (columns == 0) columns = usual_columns(page);
    Frame frame = {.width = columns == 2 ? TWO_COLUMNS : ONE_COLUMN,
                   .height = EDGE,
                   .per_line = panels_per_line(page, columns),
                   .titles = json_array(),
                   .rows = json_array(),
                   .upright_label = json_array(),
                   .notes = json_array()};
    char *x_label = axis_label(page->chart->x);
    bool rows = page_has_rows(page);
    place_legend(&frame, page);
    place_panels(&frame, page, rows ? x_label : page->chart->y_label);
    frame.level_label =
        text_fitted(rows ? page->chart->y_label : x_label, FONT_SIZE, frame.width - 2 * EDGE);
    frame.level_middle = frame.height + LINE_HEIGHT / 2 + 1;
    frame.notes_top = frame.height + LINE_HEIGHT + GAP;

    json_t *notes = page_notes(page);
    for (size_t i = 0; i < json_array_size(notes); i++)
        text_wrap(name_at(notes, i), NOTE_FONT_SIZE, frame.width - 2 * EDGE, frame.notes);
    frame.height =
        ceil(frame.notes_top + NOTE_LINE_HEIGHT * (double)json_array_size(frame.notes) + EDGE);
    json_decref(notes);
    free(x_label);
    return frame;
}

void frame_free(Frame *frame) {
    for (size_t i = 0; i < frame->legend_count; i++) free(frame->legend[i].text);
    json_decref(frame->titles);
    json_decref(frame->rows);
    json_decref(frame->upright_label);
    json_decref(frame->notes);
    free(frame->level_label);
    *frame = (Frame){0};
}
