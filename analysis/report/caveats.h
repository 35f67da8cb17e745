// What a reader must know before quoting a row: labels for runs that are not the real thing, and
// warnings for runs that may mislead.
#pragma once

#include "base/json.h"

// Sets the row's `labels` (short names) and `warnings` (sentences) from its settings and figures.
void caveats_add(json_t *row);
// What a label means, as a sentence without its full stop; "" for an unknown one.
const char *label_meaning(const char *label);
bool row_has_text(const json_t *row, const char *key, const char *value);
bool row_has_label(const json_t *row, const char *label);

// Whether requests came at times of their own, and not whenever a request slot was free.
bool row_has_arrivals(const json_t *row);

void row_warn(json_t *row, const char *format, ...) PRINTF_LIKE(2);
