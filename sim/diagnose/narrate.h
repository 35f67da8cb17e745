// What `specsim explain` prints, as text or JSON Lines. Writers append to `out`.
#pragma once

#include "base/io/sheet.h"
#include "sim/diagnose/round_log.h"
#include "traces/tokenizer/tokenizer.h"

typedef struct {
    const Tokenizer *tokenizer; // NULL shows token ids
    Format format;
    bool with_rows;     // lists the drafter's row behind every draft of a single log of rounds
    bool compare_slots; // see round_logs_part
} Narrator;

void narrate_rounds(const Narrator *narrator, const RoundLog *round_log, Text *out);
// The same trace in two runs, each named by its label.
void narrate_parting(const Narrator *narrator, const RoundLog *const round_logs[2],
                     const char *const labels[2], Text *out);
void narrate_departure(const Narrator *narrator, const RoundLog *round_log, Departure departure,
                       Text *out);
