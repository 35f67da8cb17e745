// What `import` and `record` both read from a user's record: its names and its prompt.
#pragma once

#include "traces/codec.h"
#include "traces/trace.h"

// A copy of the record with the members that specsim knows under their usual names, whatever their
// letter case. Numbers and lists in the cells of a CSV row, whose delimiter is not 0, become
// JSON's. NULL for a cell that is no number; with no `err`, cells stay text.
json_t *request_respell(const json_t *record, char delimiter, Error *err);

// Each fills what `trace` still lacks, so the first record to be asked wins.
bool request_names(const json_t *record, Trace *trace, Error *err); // id and category
bool request_sampling(const json_t *record, Trace *trace, Error *err);

// The member that holds the prompt's token ids, or NULL.
const char *request_ids_key(const json_t *request);
// Appends the ids of a prompt that is given as ids or as text, and none if it is neither.
bool request_plain_prompt(Codec *codec, const json_t *request, IntList *ids, Error *err);

// Makes ids distinct in constant memory. A zeroed value is ready.
typedef struct {
    uint8_t *bits; // a Bloom filter
    long long highest_suffix;
} IdFilter;

// Gives `trace` the id "BASE/PART", or "BASE" where `part` is 0. One that may have been given
// before gets "#N" after it.
void trace_name(Trace *trace, const char *base, int part, IdFilter *filter);
void id_filter_free(IdFilter *filter);
