#include "analysis/observed/observed.h"

#include "analysis/observed/round_map.h"

#include <math.h>
#include <stdio.h>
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

double request_rounds(const ObservedRequest *request) {
    if (request->kind == COUNTS_BY_ROUND) return (double)request->count;
    double sum = 0;
    for (size_t i = 0; i < request->count; i++) sum += request->counts[i];
    return sum;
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
    observed->stated = (Stated){
        .engine = engine_named_in(json_text_or(record->settings, "engine", "")),
        .quantised = !string_equals(json_text_or(record->settings, "cache_dtype", "auto"), "auto"),
        .draft_length = map.draft_length};
    stated_set_dtype(&observed->stated, json_text_or(record->settings, "dtype", ""));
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

static bool reconcile_positions(Totals *totals, Error *err) {
    double slack = ROUNDING_LIMIT * sqrt(totals->rounding_variance * totals->positions);
    if (totals->positions > 1 && totals->draft_tokens == (totals->positions - 1) * totals->drafts &&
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

static bool finish_totals(Observed *observed, Error *err) {
    Totals *totals = &observed->totals;
    if (totals->drafts < 1) {
        *totals = (Totals){.length = totals->length, .length_unit = totals->length_unit};
        return (totals->length >= 1 && totals->length <= MAX_OBSERVED_DRAFTS + 1) ||
               error_input(err, "%s: no round with drafts was counted", observed->format);
    }
    if (totals->positions && !reconcile_positions(totals, err)) return false;
    return totals->accepted <= totals->drafts * (MAX_OBSERVED_DRAFTS + 1) ||
           error_input(err, "%.0f accepted tokens are too many for %.0f rounds", totals->accepted,
                       totals->drafts);
}

static int most_accepted(const ObservedRequest *request) {
    int most = 0;
    for (size_t i = 0; i < request->count; i++) {
        if (request->kind == COUNTS_BY_ROUND) most = max_int(most, request->counts[i]);
        if (request->kind == COUNTS_HISTOGRAM && request->counts[i]) most = (int)i;
    }
    return most;
}

// What was accepted says little of the draft length, as the later drafts may all be wrong.
static double length_by_drafted(const Observed *observed, int given_length) {
    double drafts = observed->totals.drafts, draft_tokens = observed->totals.draft_tokens;
    double least = given_length;
    for (size_t i = 0; i < observed->count; i++) {
        const ObservedRequest *request = &observed->requests[i];
        double rounds = request_rounds(request);
        if (!request->draft_tokens || !rounds) continue;
        drafts += rounds;
        draft_tokens += request->draft_tokens;
        least = fmax(least, fmax(most_accepted(request), ceil(request->draft_tokens / rounds)));
    }
    if (!drafts || !draft_tokens) return 0;
    double mean = draft_tokens / drafts;
    return mean == floor(mean) && least <= fmax(mean, given_length) ? mean
                                                                    : fmax(ceil(mean), least);
}

bool observed_finish(Observed *observed, int given_length, Error *err) {
    if (!observed->format) {
        return error_input(err,
                           "no acceptance counts; 'specsim diagnose --help' lists the formats");
    }
    if (!observed->count && !finish_totals(observed, err)) return false;
    Totals *totals = &observed->totals;
    int listed = max_int(totals->positions, observed->stated.draft_length);
    double length = length_by_drafted(observed, listed ? 0 : given_length);
    if (length > MAX_OBSERVED_DRAFTS) {
        return error_input(err, "%.0f drafts a round are above the limit of %d", length,
                           MAX_OBSERVED_DRAFTS);
    }
    observed->draft_length = max_int(listed, (int)length);
    // An engine may list only the positions that it has accepted.
    if (totals->positions) totals->positions = observed->draft_length;
    return true;
}

void observed_free(Observed *observed) {
    for (size_t i = 0; i < observed->count; i++) {
        free(observed->requests[i].id);
        free(observed->requests[i].counts);
    }
    free(observed->requests);
    intervals_free(&observed->intervals);
    text_free(&observed->note);
    *observed = (Observed){0};
}

// A log need not be UTF-8, and its labels go into JSON.
static void make_printable(char *text) {
    for (; *text; text++) {
        if (*text < ' ' || *text > '~') *text = '?';
    }
}

Interval *intervals_add(Intervals *intervals, const char *source, const char *name) {
    char *label = string_copy(source);
    make_printable(label);
    if (!intervals->sources) intervals->sources = json_object();
    if (!json_object_get(intervals->sources, label))
        json_put_text(intervals->sources, label, label);
    intervals->items =
        grow(intervals->items, &intervals->capacity, intervals->count + 1, sizeof(Interval));
    Interval *interval = &intervals->items[intervals->count++];
    *interval = (Interval){.source = json_text_or(intervals->sources, label, "")};
    snprintf(interval->name, sizeof interval->name, "%s", name);
    make_printable(interval->name);
    free(label);
    return interval;
}

Intervals intervals_copy(const Intervals *intervals) {
    if (!intervals->count) return (Intervals){0};
    return (Intervals){duplicate(intervals->items, intervals->count * sizeof(Interval)),
                       intervals->count, intervals->count, json_incref(intervals->sources)};
}

void intervals_free(Intervals *intervals) {
    free(intervals->items);
    json_decref(intervals->sources);
    *intervals = (Intervals){0};
}

const char *engine_named_in(const char *name) {
    static const char *const engines[] = {"vllm", "sglang", "reference"};
    for (size_t i = 0; i < COUNT_OF(engines); i++) {
        if (strcasestr(name, engines[i])) return engines[i];
    }
    return NULL;
}

bool stated_set_dtype(Stated *stated, const char *name) {
    static const struct {
        const char *name;
        bool fp32;
    } types[] = {{"fp32", true},      {"float32", true}, {"float", true},
                 {"bf16", false},     {"fp16", false},   {"fp8", false},
                 {"bfloat16", false}, {"half", false},   {"float16", false}};
    if (string_starts_with(name, "torch.")) name += strlen("torch.");
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (strcasecmp(name, types[i].name) != 0) continue;
        stated->fp32 = types[i].fp32;
        return true;
    }
    return false;
}
