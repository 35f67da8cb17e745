// The small print under a figure: what was run, where, and what in it is not the real thing.
#pragma once

#include "analysis/figures/layout.h"

// An array of paragraphs, for the caller to release.
json_t *page_notes(const Page *page);
