// The forms in which engines print their counts, one to a row of a table.
#pragma once

#include "analysis/observed/reports/entry.h"

typedef enum {
    FIELD_ROUNDS,
    FIELD_DRAFTED,
    FIELD_VERIFIED, // the drafts that the target looked at, where an engine drops some
    FIELD_ACCEPTED,
    FIELD_EMITTED, // accepted and bonus tokens
    FIELD_LENGTH,
    FIELD_DRAFT_LENGTH,
    FIELD_RUNNING,   // requests
    FIELD_IN_FLIGHT, // their tokens
    NUMBER_FIELDS,
    FIELD_RATES = NUMBER_FIELDS, // by position: the share of all rounds that accepted it
    FIELD_POSITIONS,             // the same as counts
    FIELD_BY_ROUND,
    FIELD_HISTOGRAM,
    REPORT_FIELDS,
} ReportField;

typedef enum {
    SCOPE_REQUEST,
    SCOPE_INTERVAL,    // since the last such entry
    SCOPE_SINCE_START, // so the last one holds
    SCOPE_RUN,         // a file may have one
    SCOPE_RANK,        // one record has one for each of a server's engines
    SCOPE_UNUSABLE,    // the name says why
} ReportScope;

typedef struct {
    const char *name, *engine;
    ReportScope scope;
    const char *phrase; // that marks its lines; without one, it is known by the label of `key`
    ReportField key;    // the first that is printed
    const char *labels[REPORT_FIELDS];
    unsigned needs;            // bit i for ReportField i
    bool spans_lines;          // later lines may give the fields that the first lacks
    const char *rate_line;     // the label of lines such as "Position 0: 75.00"
    double rate_scale;         // of those
    const char *source, *item; // what the names of the drafter and of the request follow
    bool as_means;             // see Sums
} ReportFormat;

// The finest evidence comes first. The last row has no name.
extern const ReportFormat report_formats[];
