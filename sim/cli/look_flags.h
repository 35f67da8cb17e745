// The flags of `plot` that say how a figure looks.
#pragma once

#include "analysis/figures/script.h"
#include "sim/cli/command.h"

// clang-format off
#define LOOK_FLAGS \
    {.name = "venue", .value = "NAME", .help = "its widths and font: acm (the default), usenix, " \
     "ieee, icml, mlsys, acl, neurips, iclr, colm or slides"}, \
    {.name = "columns", .value = "1|2", .help = "the narrow or the wide width; by default, as needed"}, \
    {.name = "width", .value = "LENGTH", .help = "as 3.3in, 8.4cm, 84mm or 240pt; a bare number is inches"}, \
    {.name = "height", .value = "LENGTH", .help = "by default, as the figure needs"}, \
    {.name = "font", .value = "FAMILY", .help = "such as Times"}, \
    {.name = "font-size", .value = "POINTS", .help = "by default 7.5"}, \
    {.name = "no-notes", .help = "leave out the small print, but for labels and time flags"}
// clang-format on

// Sets the sizes, the font and the notes.
bool flag_look(const Arguments *arguments, Look *look, Error *err);
