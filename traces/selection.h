// Applies a filter to the traces of one file as they go by.
#pragma once

#include "base/json.h"
#include "traces/trace.h"

typedef struct {
    const TraceFilter *filter;
    json_t *first_lines; // by id
    json_t *categories;  // those met, as a set
    size_t kept;
    struct Entrant *entrants; // for a sample: those kept
    size_t capacity;
} Selection;

Selection selection_start(const TraceFilter *filter); // NULL keeps all
// Each trace is noted, which refuses a missing or repeated id, and then offered.
bool selection_note(Selection *selection, const Trace *trace, Error *err);
bool selection_keeps(Selection *selection, const Trace *trace);
// At the end: refuses an empty result, and a category that no trace has.
bool selection_check(const Selection *selection, Error *err);
// Then, with sample_traces: whether each that was kept is in the sample. The caller frees it.
bool *selection_draw(const Selection *selection);
void selection_free(Selection *selection);
