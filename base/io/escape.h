// Users' names and categories stay text wherever they are shown. Each call appends to `out`.
#pragma once

#include "base/text.h"

// Control characters, newlines among them, become \xNN. The two below do that as well.
void escape_for_terminal(Text *out, const char *text);
void escape_for_markdown(Text *out, const char *text);
void escape_for_latex(Text *out, const char *text);
// One field of RFC 4180. Text that a spreadsheet would run as a formula gets a leading apostrophe.
void escape_for_csv(Text *out, const char *text);
// A quoted string, in which gnuplot runs no command and expands no macro.
void escape_for_gnuplot(Text *out, const char *text);
