// Help and the man page, from the commands' own data. Each call appends to `out`.
#pragma once

#include "sim/cli/command.h"

void help_overview(const Command *const *all, Text *out);
void help_page(const Command *command, Text *out);
void help_man_page(const Command *const *all, Text *out);
// A term and its explanation, in two columns that wrap at 80.
void help_entry(Text *out, const char *term, const char *explanation);
