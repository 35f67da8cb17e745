// Why acceptance moved between two periods that served different text.
#pragma once

#include "analysis/observed/diagnosis.h"

typedef struct {
    const Diagnosis *diagnosis;
    const Record *replay; // the correct one of the period's text
} Period;

// The parts are differences of acceptance length, and add up to `change`.
typedef struct {
    Period before, after;
    double temperatures[2], argmax_shares[2]; // of the text, by token; NAN where unknown
    double change;
    double category_mix, within_categories; // what a correct drafter would have lost too
    double engine;                          // the rest
    double text_margin;   // two samples of one workload differ by less 95% of the time
    double engine_margin; // the same for what near-ties do to the engine's part
    bool same_text;
    bool by_fault, by_temperature, by_workload;
} Shift;

Shift shift_between(Period before, Period after);
void shift_write(const Shift *shift, Format format, Text *out); // as text or Markdown
json_t *shift_json(const Shift *shift);
