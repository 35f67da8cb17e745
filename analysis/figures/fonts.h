// Given a character that no installed font has, gnuplot draws a box across the whole PDF or PNG.
#pragma once

#include "base/json.h"
#include "base/text.h"

// Wraps each such character of the script's labels in its function `lacking`. `installed` is an
// object that remembers, for each character asked about, whether a font has it.
void guard_missing_glyphs(Text *script, json_t *installed);
// Appends the characters that none has.
void list_missing_glyphs(json_t *installed, Text *out);
