#include "analysis/observed/observed.h"

#include "analysis/observed/round_map.h"

#include <math.h>
#include <string.h>

// How far rounded shares may stray from the counts, in standard deviations.
#define ROUNDING_LIMIT 6.0

void observed_add_request(Observed *observed, const ObservedRequest *request) {
    ObservedRequest copy = *request;
    copy.id = request->id ? string_copy(request->id) : NULL;
    copy.counts = NEW(int32_t, request->count + 1);
    if (request->count) memcpy(copy.counts, request->counts, request->count * sizeof(int32_t));
    observed->requests =
        grow(observed->requests, &observed->capacity, observed->count + 1, sizeof copy);
    observed->requests[observed->count++] = copy;
}

bool observed_add_run(Observed *observed, const Record *record, Error *err) {
    RoundMap map = {0};
    if (!round_map_of_record(&map, record, err)) return false;
    char **ids = table_texts(record_table(record, "traces"), "id");
    for (size_t trace = 0; trace < map.traces; trace++) {
        const int8_t *starts = round_map_trace(&map, trace);
        int tokens = round_map_tokens(&map, trace);
        ObservedRequest request = {.id = ids ? ids[trace] : NULL,
                                   .counts = NEW(int32_t, tokens + 1)};
        for (int i = 0; i < tokens; i++) {
            if (starts[i] != NO_ROUND) request.counts[request.count++] = (uint8_t)starts[i];
        }
        observed_add_request(observed, &request);
        free(request.counts);
    }
    observed->format = "a stored run";
    observed->draft_length = map.draft_length;
    round_map_free(&map);
    return true;
}

void totals_add_shares(Totals *totals, const double *shares, int count, double drafts,
                       double unit) {
    double step = drafts * unit;
    bool exact = step < 1; // only one whole count prints so
    for (int i = 0; i < count; i++) {
        totals->at[i] += exact ? round(shares[i] * drafts) : shares[i] * drafts;
    }
    if (!exact) totals->rounding_variance += step * step / 12;
    totals->positions = max_int(totals->positions, count);
}

double totals_length(const Totals *totals) {
    return totals->drafts > 0 ? 1 + totals->accepted / totals->drafts : totals->length;
}

static double position_sum(const Totals *totals) {
    double sum = 0;
    for (int i = 0; i < totals->positions; i++) sum += totals->at[i];
    return sum;
}

// The drafts of a round, where every round had as many; else 0.
static int drafts_per_round(const Totals *totals) {
    double ratio = totals->draft_tokens / totals->drafts;
    return ratio == floor(ratio) && ratio <= MAX_OBSERVED_DRAFTS ? (int)ratio : 0;
}

static bool reconcile_positions(Totals *totals, Error *err) {
    double slack = ROUNDING_LIMIT * sqrt(totals->rounding_variance * totals->positions);
    if (totals->positions > 1 && totals->positions == drafts_per_round(totals) + 1 &&
        totals->at[0] >= totals->drafts - slack) {
        memmove(totals->at, totals->at + 1, --totals->positions * sizeof(double));
    }
    for (int i = 0; i < totals->positions; i++) {
        if (totals->at[i] <= (i ? totals->at[i - 1] : totals->drafts) + slack) continue;
        return error_input(err, "more rounds accepted position %d (%.0f) than reached it", i,
                           totals->at[i]);
    }
    double sum = position_sum(totals), extra = totals->accepted - sum;
    if (totals->accepted == 0) {
        totals->accepted = sum;
    } else if (fabs(extra) > slack && fabs(extra - totals->drafts) <= slack) {
        totals->accepted -= totals->drafts;
    } else if (fabs(extra) > slack) {
        return error_input(err, "the positions add up to %.0f accepted tokens, not to %.0f", sum,
                           totals->accepted);
    }
    return totals->positions <= MAX_OBSERVED_DRAFTS ||
           error_input(err, "more than the limit of %d positions", MAX_OBSERVED_DRAFTS);
}

bool observed_finish(Observed *observed, Error *err) {
    Totals *totals = &observed->totals;
    if (!observed->format) {
        return error_input(err,
                           "no acceptance counts; 'specsim diagnose --help' lists the formats");
    }
    if (observed->count) return true;
    if (totals->drafts < 1) {
        *totals = (Totals){.length = totals->length, .length_unit = totals->length_unit};
        return (totals->length >= 1 && totals->length <= MAX_OBSERVED_DRAFTS + 1) ||
               error_input(err, "%s: no round with drafts was counted", observed->format);
    }
    if (totals->positions && !reconcile_positions(totals, err)) return false;
    if (totals->accepted > totals->drafts * (MAX_OBSERVED_DRAFTS + 1)) {
        return error_input(err, "%.0f accepted tokens are too many for %.0f rounds",
                           totals->accepted, totals->drafts);
    }
    if (totals->positions) observed->draft_length = totals->positions;
    if (!observed->draft_length) observed->draft_length = drafts_per_round(totals);
    return true;
}

void observed_free(Observed *observed) {
    for (size_t i = 0; i < observed->count; i++) {
        free(observed->requests[i].id);
        free(observed->requests[i].counts);
    }
    free(observed->requests);
    *observed = (Observed){0};
}
