// A page as a gnuplot script, which reads NAME.csv and writes NAME.pdf, NAME.svg and NAME.png. The
// script has the page's words, axes and curves; its second part, layout.gp, places them.
#pragma once

#include "analysis/figures/layout.h"

#define SCRIPT_START "# To restyle, edit this file"

// Lengths are in points.
typedef struct {
    double narrow, wide; // the width of a figure with one panel, and of one that needs more room
    double height;       // 0 for as much as it needs
    const char *font;
    double font_size;
    bool without_notes;  // the caveats stay
    const char *formats; // some of "pdf svg png"
    Names *names;
    json_t *glyphs; // as `installed` in glyphs_look_up
} Look;

void page_write_script(const Page *page, Look look, Text *out);
