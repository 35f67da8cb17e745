// A run's rounds, laid out along its text, so that two runs meet wherever both start a round.
#pragma once

#include "analysis/observed/observed.h"

enum { NO_ROUND = -1 };

// A trace has a cell for each output token but the last: what the round that starts there accepted,
// or NO_ROUND. A step with no draft is no round. A zeroed value is empty.
typedef struct {
    size_t traces;
    int draft_length;
    size_t *first_cells; // by trace, and then the total
    int8_t *cells;
} RoundMap;

// `output_tokens` has an entry for each trace.
bool round_map_init(RoundMap *map, const int32_t *output_tokens, size_t traces, Error *err);
bool round_map_of_record(RoundMap *map, const Record *record, Error *err);
void round_map_free(RoundMap *map);

static inline int8_t *round_map_trace(const RoundMap *map, size_t trace) {
    return map->cells + map->first_cells[trace];
}

// The tokens that the trace's rounds emit, which are as many as its cells.
static inline int round_map_tokens(const RoundMap *map, size_t trace) {
    return (int)(map->first_cells[trace + 1] - map->first_cells[trace]);
}

// Entry i counts the rounds that accepted exactly i drafts.
enum { HISTOGRAM_BINS = MAX_OBSERVED_DRAFTS + 1 };
typedef struct {
    double rounds[HISTOGRAM_BINS];
} Histogram;

Histogram round_map_histogram(const RoundMap *map, size_t trace);
void histogram_add(Histogram *sum, const Histogram *part, double factor);
double histogram_rounds(const Histogram *histogram);
double histogram_yield(const Histogram *histogram); // rounds plus accepted drafts
double histogram_length(const Histogram *histogram);
double histogram_variance(const Histogram *histogram); // of a round's accepted drafts

// Of the rounds that start at the same token in both maps, which cover the same text.
typedef struct {
    double shared, differing;
} Agreement;

// Engines count a trace's last round differently, so a draft of the last token is left out.
int round_map_outcome(const RoundMap *map, size_t trace, int cell);

typedef struct {
    Agreement all;
    Agreement first_drafts; // on whether it was accepted
    Agreement
        after_no_rejection; // a trace's first round, or one after a round of `a` that took all
} AgreementByKind;

// `included` is optional, and picks traces.
AgreementByKind round_maps_agreement(const RoundMap *a, const RoundMap *b, const bool *included);

static inline double differing_share(Agreement agreement) {
    return agreement.shared > 0 ? agreement.differing / agreement.shared : 0;
}
