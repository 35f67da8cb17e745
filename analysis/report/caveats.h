// What a reader must know before quoting a row: labels for runs that are not the real thing, flags
// for times that cannot be trusted, and warnings for runs that may mislead.
#pragma once

#include "base/json.h"

// Sets the row's `labels` (short names) and `warnings` (sentences) from its settings and figures.
void caveats_add(json_t *row);
// These add to its `time_flags` (short names), each with a warning.
void caveats_check_times(json_t *row, const json_t *repeats); // the figures of each
void caveats_check_speedup(json_t *row, json_t *plain);       // flags both, or neither
void caveats_pass_on(const json_t *from, json_t *to);

// What a label means, as a sentence without its full stop; "" for an unknown one.
const char *label_meaning(const char *label);
// A label or a time flag in a few words, for a figure.
const char *caveat_words(const char *name);

bool row_has_label(const json_t *row, const char *label);

// Whether requests came at times of their own, and not whenever a request slot was free.
bool row_has_arrivals(const json_t *row);
// Whether some rounds had no draft though drafting was on. Acceptance length leaves those out.
bool row_skips_drafts(const json_t *row);
// Whether it has an interval over so few traces that it is too narrow.
bool row_has_few_traces(const json_t *row);

// Its warnings that the target did not write the traces, for the caller to release.
json_t *row_fit_warnings(json_t *row);
void row_warn(json_t *row, const char *format, ...) PRINTF_LIKE(2);
