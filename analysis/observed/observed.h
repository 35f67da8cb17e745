// What a serving engine reported, as it reported it. reports/ reads it from files.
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

// What one engine of a server did between two log lines or scrapes.
typedef struct {
    const char *source; // the engine's label, or ""; equal labels are one pointer
    char name[64];      // for people: "01-02 17:00:00, line 8"
    double drafts, accepted;
    double loose_draft_tokens; // drafted in rounds that the report does not count
} Interval;

// In the report's order. A zeroed value is empty.
typedef struct {
    Interval *items;
    size_t count, capacity;
    json_t *sources; // owns the labels
} Intervals;

typedef enum { COUNTS_BY_ROUND, COUNTS_HISTOGRAM, COUNTS_ROUNDS_ONLY } CountsKind;

typedef struct {
    char *id; // NULL where the record has none
    CountsKind kind;
    int32_t *counts; // what each round accepted; the rounds that accepted i; or just the rounds
    size_t count, line;
    double draft_tokens; // 0 where not reported
} ObservedRequest;

// What a report says of the engine itself. Zeroed, it says nothing.
typedef struct {
    const char *engine, *drafter; // values of the settings of those names
    const char *varying_length;   // the engine's setting that varies its draft length
    bool fp32, quantised;
    int draft_length;
} Stated;

// Either requests or totals. A zeroed value is empty.
typedef struct {
    const char *format; // for people: "vLLM's Prometheus counters"
    Totals totals;
    Intervals intervals;
    ObservedRequest *requests;
    size_t count, capacity;
    size_t without_counts; // records that were passed over
    Stated stated;
    int draft_length; // stated, or shown by the counts; else 0
    Text note;        // on how the counts were combined
} Observed;

// Copies `id` and `counts`.
void observed_add_request(Observed *observed, const ObservedRequest *request);
double request_rounds(const ObservedRequest *request);
// A run that specsim stored.
bool observed_add_run(Observed *observed, const Record *record, Error *err);
// After the last counts: refuses those that contradict each other, takes out the bonus token where
// the totals show that it was counted, and finds the draft length. `given_length` is the user's, or
// 0.
bool observed_finish(Observed *observed, int given_length, Error *err);
void observed_free(Observed *observed);

// Adds printed shares of `drafts` rounds, whose last digit is worth `unit`.
void totals_add_shares(Totals *totals, const double *shares, int count, double drafts, double unit);
double totals_length(const Totals *totals);

// The new interval, with no counts yet; valid until the next call.
Interval *intervals_add(Intervals *intervals, const char *source, const char *name);
Intervals intervals_copy(const Intervals *intervals);
void intervals_free(Intervals *intervals);

// The value of the setting `engine` that a name such as "vllm-0.33.0" holds, or NULL.
const char *engine_named_in(const char *name);
// False for a name that is no type of number, such as "auto".
bool stated_set_dtype(Stated *stated, const char *name);
