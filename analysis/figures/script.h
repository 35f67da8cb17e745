// A page as a gnuplot script, which reads NAME.csv and writes NAME.pdf, NAME.svg and NAME.png.
#pragma once

#include "analysis/figures/layout.h"

typedef struct {
    int columns;         // as in frame_of
    const char *formats; // some of "pdf svg png"
    json_t *glyphs;      // as `installed` in guard_missing_glyphs
} Look;

void page_write_script(const Page *page, Look look, Text *out);
