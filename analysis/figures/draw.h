// Writes a page's data and script into a folder, and has gnuplot draw it there.
#pragma once

#include "analysis/figures/script.h"

bool page_save(const Page *page, Look look, const char *folder, Error *err);
// After page_save. It leaves no half-drawn picture behind. gnuplot's remarks go to `messages`.
bool page_draw(const Page *page, Look look, const char *folder, Text *messages, Error *err);
// Removes the chart's pages from `first` on, which an earlier and larger sweep may have left.
void pages_remove(const Chart *chart, size_t first, const char *folder);
