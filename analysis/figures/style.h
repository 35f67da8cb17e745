// The start of every script: formats, sizes, colours and markers.
#pragma once

#include "base/text.h"

// Series i has line style i + 1, and the fill word(fills, i + 1).
enum { GUIDE_STYLE = 20, REFERENCE_STYLE = 21 };

// Opens a loop over the formats, in which `at_x` and `at_y` turn points into screen positions.
void style_begin(const char *name, const char *formats, double width, double height, Text *out);
void style_end(Text *out);
