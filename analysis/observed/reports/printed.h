// Gathers the counts in a report's entries, by the table of formats.
#pragma once

#include "analysis/observed/reports/formats.h"
#include "analysis/observed/reports/sums.h"

typedef struct Printed Printed;

// Requests go straight to `observed`.
Printed *printed_new(Observed *observed);
bool printed_add_entry(Printed *printed, const Entry *entry, bool *had_counts, Error *err);
// After the last entry.
bool printed_finish(Printed *printed, Error *err);
// Those of each row of report_formats, and NULL after the last.
Sums *printed_sums(Printed *printed, size_t row);
// Why the entries that looked like counts are none, or NULL.
const char *printed_excuse(const Printed *printed);
void printed_free(Printed *printed);
