// The small print under a figure. The paragraphs are the caller's to free.
#pragma once

#include "analysis/figures/layout.h"

// What in it is not the real thing, or cannot be trusted; it may be "".
char *page_caveats(const Page *page);
// What was run, where, and what the marks mean.
char *page_notes(const Page *page, Names *names);
// Whether some interval is over so few traces that it is too narrow.
bool page_has_few_traces(const Page *page);
