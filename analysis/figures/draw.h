// Writes a page's data and script into a folder, and has gnuplot draw it there.
#pragma once

#include "analysis/figures/script.h"

bool page_save(const Page *page, Look look, const char *folder, Error *err);
// After page_save. It leaves no half-drawn picture behind.
bool page_draw(const Page *page, Look look, const char *folder, Error *err);
