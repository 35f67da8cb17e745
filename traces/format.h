// One trace as one line of a trace file.
#pragma once

#include "base/io/fields.h"
#include "base/text.h"
#include "traces/trace.h"

// A trace with no tokens and every optional field absent.
Trace trace_empty(void);
// Takes over `tokens`, the prompt followed by the output, if their lengths are allowed.
bool trace_set_tokens(Trace *trace, IntList *tokens, size_t prompt_length, Error *err);
// For a trace whose tokens are not known.
bool trace_set_lengths(Trace *trace, size_t prompt_length, size_t output_length, Error *err);
// Reads temperature, top_p and top_k, as trace files and requests to an engine spell them.
bool trace_read_sampling(Trace *trace, const json_t *record, Error *err);
// From the list `key`.
bool trace_read_rounds(Trace *trace, const json_t *record, const char *key, Error *err);
// Sets a member of engine_report, and takes over `value`. NULL sets nothing.
void trace_report(Trace *trace, const char *key, json_t *value);
bool trace_check_names(const Trace *trace, Error *err); // against MAX_NAME_BYTES

// The id stays NULL where the record has none.
// The caller frees `trace` either way, and adds the place to an error.
bool trace_from_json(Trace *trace, const json_t *record, Error *err);
// Appends the trace's line, with its line end. Equal traces give equal lines.
void trace_format(const Trace *trace, Text *line);
