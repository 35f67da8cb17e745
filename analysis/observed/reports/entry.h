// One log line or JSON record of a report, out of whatever wrapped it, and the values that it
// labels.
#pragma once

#include "base/json.h"
#include "base/text.h"

typedef struct {
    const char *text;     // a line, or NULL
    const json_t *fields; // or else a record, with the members of its nested objects
    size_t line, record;  // in the file; a record may give several entries
    const char *source;   // which of a server's engines wrote it, or ""
    const char *time;     // as printed, or ""
    bool streamed;        // a chunk of a response, which a later one may bring up to date
} Entry;

typedef enum { WANT_NUMBER, WANT_LIST, WANT_WORD } Wanted;

// A zeroed value is absent.
typedef struct {
    json_t *value;     // the caller's to release
    double unit;       // what the last printed digit is worth; 0 in a record
    char label[48];    // that it was found under
    const char *after; // the rest of the line
} Labelled;

// The value under the first of `labels` ("a|b") that has one. In a record that is the member, of
// any type; "a.b" is b of a. In a line it is what is wanted after `label:`, `label=`, `'label':` or
// `--label`, or straight after a label that ends in punctuation.
Labelled entry_find(const Entry *entry, const char *labels, Wanted wanted);
// The same as text, for the caller to free; NULL where there is none.
char *entry_word(const Entry *entry, const char *labels);
// Where a line first holds one of `phrases` ("a|b"), or NULL.
const char *entry_phrase(const Entry *entry, const char *phrases);

typedef bool EntryVisitor(void *context, const Entry *entry, bool *had_counts, Error *err);
// Visits the entries of a file. Errors name the file, and the line if there is one.
bool entries_visit(const char *path, EntryVisitor *visit, void *context, Error *err);
// The same for one record that was read already, and starts on `line`.
bool entries_visit_record(json_t *record, size_t line, EntryVisitor *visit, void *context,
                          Error *err);
