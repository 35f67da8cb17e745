// Where the parts of a figure stand, in points from its top left corner. gnuplot would place them
// differently in each format.
#pragma once

#include "analysis/figures/layout.h"

#define FONT_SIZE 7.5
#define NOTE_FONT_SIZE 6.0
#define LINE_HEIGHT 9.5
#define NOTE_LINE_HEIGHT 7.5
#define EDGE 3.0

typedef struct {
    double left, top, width, height;
} Box;

typedef enum { ENTRY_TITLE, ENTRY_SERIES, ENTRY_GUIDE } EntryKind;

typedef struct {
    EntryKind kind;
    size_t series;
    char *text;
    double left, middle, sample_width;
} LegendEntry;

typedef struct {
    double width, height;
    LegendEntry legend[MAX_SERIES + 2];
    size_t legend_count;
    Box panels[MAX_PANELS];
    size_t per_line;
    json_t *titles;                // the lines of each panel's
    json_t *rows;                  // the names, cut to fit
    double level_middle;           // of the lower axis label; all panels share the two
    json_t *upright_label, *notes; // lines
    char *level_label;
    double notes_top;
} Frame;

// `columns` is the width in columns of a paper, or 0 for as many as panels and names need.
Frame frame_of(const Page *page, int columns);
void frame_free(Frame *frame);
