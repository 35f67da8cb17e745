// What a serving engine reported, as it reported it. docs/faults.md lists the formats.
#pragma once

#include "base/record.h"
#include "base/text.h"

enum { MAX_OBSERVED_DRAFTS = 32 }; // in a round; an engine may add the bonus token to that
#define MAX_OBSERVED_COUNT 1e15

// Sums over all requests. A zeroed value is empty.
typedef struct {
    double drafts, draft_tokens, accepted; // 0 where not reported
    int positions;                         // 0 where not reported
    double at[MAX_OBSERVED_DRAFTS + 1];    // the rounds that accepted more than i drafts
    double rounding_variance;              // of each of those, if it comes from a printed share
    double length, length_unit; // with no counts: the acceptance length, and its last digit's value
} Totals;

typedef enum { COUNTS_BY_ROUND, COUNTS_HISTOGRAM, COUNTS_ROUNDS_ONLY } CountsKind;

typedef struct {
    char *id; // NULL where the record has none
    CountsKind kind;
    int32_t *counts; // what each round accepted; the rounds that accepted i; or just the rounds
    size_t count, line;
} ObservedRequest;

// Either requests or totals. A zeroed value is empty.
typedef struct {
    const char *format; // for people: "vLLM's Prometheus counters"
    Totals totals;
    ObservedRequest *requests;
    size_t count, capacity;
    size_t without_counts; // records that were passed over
    int draft_length;      // 0 where not stated
} Observed;

// Copies `id` and `counts`.
void observed_add_request(Observed *observed, const ObservedRequest *request);
// One JSON record of a file: a request's counts, or the totals.
bool observed_add_json(Observed *observed, const json_t *record, size_t line, Error *err);
// A run that specsim stored.
bool observed_add_run(Observed *observed, const Record *record, Error *err);
// After the last of those: refuses counts that contradict each other, and takes out the bonus token
// where the totals show that it was counted.
bool observed_finish(Observed *observed, Error *err);
void observed_free(Observed *observed);

// Adds printed shares of `drafts` rounds, whose last digit is worth `unit`.
void totals_add_shares(Totals *totals, const double *shares, int count, double drafts, double unit);
double totals_length(const Totals *totals);

// Logs, benchmark output and Prometheus scrapes, a line at a time. Other lines are passed over.
typedef struct LogParser LogParser;
LogParser *log_parser_new(void);
bool log_parser_add(LogParser *parser, const char *line, Error *err);
// Takes the most exact of the reports that the lines held.
bool log_parser_finish(const LogParser *parser, Observed *observed, Error *err);
void log_parser_free(LogParser *parser);
