// An engine's report, matched to the traces and counted as specsim counts.
#pragma once

#include "analysis/observed/round_map.h"
#include "traces/trace.h"

// From the weakest evidence to the strongest.
typedef enum { DETAIL_MEAN, DETAIL_POSITIONS, DETAIL_REQUESTS, DETAIL_ROUNDS } Detail;
const char *detail_name(Detail detail);

typedef struct {
    char *const *ids;
    const int32_t *output_tokens;
    size_t count;
    int draft_length; // 0 takes the engine's
    bool skips_steps; // some steps have no draft, so the rounds of a request do not tile its text
    const int32_t *prompt_tokens; // optional
} Served;

// It borrows the ids.
Served served_of_traces(const TraceSet *traces);
void served_free(Served *served);

// A zeroed value is empty.
typedef struct {
    const char *format;
    Detail detail;
    int draft_length; // 0 where nobody stated it
    Totals totals;
    size_t traces, covered;
    bool *included;        // by trace: the report covers it
    Histogram *histograms; // by trace, from DETAIL_REQUESTS on
    bool rounds_only;      // each of those has all its rounds in the first bin
    RoundMap rounds;       // if the report lists them; with skips_steps, only their order holds
    Intervals intervals;
    Stated stated;
    bool skips_steps;       // as in Served
    json_t *ids;            // by trace
    int32_t *prompt_tokens; // by trace, or NULL
    json_t *notes;          // sentences on what was assumed or left out
} Evidence;

bool evidence_gather(Evidence *evidence, const Observed *observed, const Served *served,
                     Error *err);
void evidence_free(Evidence *evidence);
void notes_add(json_t *notes, const char *format, ...) PRINTF_LIKE(2);
