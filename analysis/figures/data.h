// A page's numbers as CSV, which its script reads.
#pragma once

#include "analysis/figures/layout.h"

#define DATA_START "panel,series,"

// The script reads the first seven columns, which are numbers: panel, series, x, y, y_low, y_high,
// and y_start in a stack or else y_model.
void page_write_data(const Page *page, Text *out);
