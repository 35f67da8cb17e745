// Numbers and times, from JSON or from a CSV cell as a spreadsheet may have rewritten it.
#pragma once

#include "base/json.h"

typedef struct {
    const char *name; // of the column
    const json_t *value;
    char delimiter; // of its CSV file, or 0
    bool ambiguous; // set with an error that no guess should hide
} CsvCell;

// The member whose name is `name` but for letter case, spaces and underscores; or NULL.
const json_t *column_value(const json_t *record, const char *name);

bool cell_count(CsvCell *cell, int *count, Error *err);
bool cell_real(const CsvCell *cell, double *value, Error *err);
// A date and time, or a number of units of `unit_ns`.
bool cell_time(CsvCell *cell, double unit_ns, int64_t *ns, Error *err);
