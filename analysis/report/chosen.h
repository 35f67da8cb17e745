// One table with the figures that the user chose, as for a paper.
#pragma once

#include "analysis/report/results.h"
#include "analysis/report/wording.h"
#include "base/io/sheet.h"

enum { MAX_PIVOT_VALUES = 64 };

// Zeroed values give acceptance and speed-up, with a line for each run.
typedef struct {
    json_t *columns;   // an array of settings and figures
    const char *pivot; // a setting, "category" or "task", whose values head groups of columns
    bool by_category, with_intervals, without_notes;
    Names *names; // optional. Categories that are given one name are pooled
} TableChoice;

// Appends the names in `text`, which commas or spaces part, to the array.
void append_listed(json_t *list, const char *text);
// Refuses an unknown name. The results may be planned ones.
bool chosen_check(const Results *results, const TableChoice *choice, Error *err);
bool chosen_write(const Results *results, const TableChoice *choice, Format format, Text *out,
                  Error *err);
