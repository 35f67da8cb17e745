#include "analysis/observed/evidence.h"

#include <stdarg.h>

const char *detail_name(Detail detail) {
    static const char *const names[] = {"mean", "positions", "requests", "rounds"};
    return names[detail];
}

void notes_add(json_t *notes, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    json_array_append_new(notes, json_vsprintf(format, arguments));
    va_end(arguments);
}

Served served_of_traces(const TraceSet *traces) {
    char **ids = NEW(char *, traces->count);
    int32_t *prompts = NEW(int32_t, traces->count), *outputs = NEW(int32_t, traces->count);
    for (size_t i = 0; i < traces->count; i++) {
        ids[i] = traces->items[i].id;
        prompts[i] = traces->items[i].prompt_length;
        outputs[i] = traces->items[i].length - traces->items[i].prompt_length;
    }
    return (Served){
        .ids = ids, .output_tokens = outputs, .count = traces->count, .prompt_tokens = prompts};
}

void served_free(Served *served) {
    free((void *)served->ids);
    free((void *)served->output_tokens);
    free((void *)served->prompt_tokens);
    *served = (Served){0};
}

// How an engine writes a request's list of rounds.
typedef struct {
    int bonus;   // 1 if each entry includes the target's own token
    size_t skip; // 1 if the list starts with the prefill step
} Spelling;

typedef struct {
    const Served *served;
    const ObservedRequest **requests; // by trace; NULL where there is none
    Spelling spelling;
    int widest; // the most tokens that a round can emit
} Matching;

static int tokens_of(const Served *served, size_t trace) {
    return max_int(served->output_tokens[trace] - 1, 0);
}

static bool match_by_id(Matching *matching, const Observed *observed, size_t *matched, Error *err) {
    const Served *served = matching->served;
    json_t *indices = json_object();
    for (size_t i = 0; i < served->count; i++) json_put_int(indices, served->ids[i], (int64_t)i);
    bool ok = true;
    for (size_t i = 0; ok && i < observed->count; i++) {
        const ObservedRequest *request = &observed->requests[i];
        int64_t trace = request->id ? json_int_or(indices, request->id, -1) : -1;
        if (trace < 0) continue;
        ok = !matching->requests[trace] ||
             error_input(err, "line %zu repeats the id '%.80s'", request->line, request->id);
        matching->requests[trace] = request;
        ++*matched;
    }
    json_decref(indices);
    return ok;
}

static bool match_requests(Matching *matching, const Observed *observed, json_t *notes,
                           Error *err) {
    size_t matched = 0, traces = matching->served->count;
    if (!match_by_id(matching, observed, &matched, err)) return false;
    if (!matched && observed->count != traces) {
        return error_input(
            err,
            "none of its %zu requests has a trace's id, and there are %zu traces, so "
            "they cannot be matched in order either",
            observed->count, traces);
    }
    if (!matched) {
        for (; matched < traces; matched++)
            matching->requests[matched] = &observed->requests[matched];
        notes_add(notes, "No request has a trace's id, so they were matched in order.");
    }
    size_t unused = observed->count - matched + observed->without_counts;
    if (unused) notes_add(notes, "Records with no counts or no selected trace: %zu.", unused);
    return true;
}

typedef enum { FITS_NOT, FITS_LOOSELY, FITS_LAST_ROUND, FITS_EXACTLY } ListFit;

// At best the last round ends with the text, or else it runs past the end. The fit is loose if that
// round is missing, or one more follows it.
static ListFit list_fit(const ObservedRequest *request, Spelling spelling, int tokens, int widest) {
    int64_t start = 0, beyond = 0;
    for (size_t i = 0; i < request->count; i++) {
        int accepted = request->counts[i] - spelling.bonus;
        if (accepted < 0 || (i < spelling.skip && accepted > 0)) return FITS_NOT;
        if (i < spelling.skip) continue;
        beyond += start >= tokens;
        start += accepted + 1;
    }
    if (beyond > 1 || start + widest < tokens) return FITS_NOT;
    if (beyond || start < tokens) return FITS_LOOSELY;
    return start > tokens ? FITS_LAST_ROUND : FITS_EXACTLY;
}

static void choose_spelling(Matching *matching, json_t *notes) {
    static const Spelling spellings[] = {{0, 0}, {1, 0}, {0, 1}, {1, 1}};
    size_t best = 0;
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        size_t score = 0;
        for (size_t trace = 0; trace < matching->served->count; trace++) {
            const ObservedRequest *request = matching->requests[trace];
            if (!request || request->kind != COUNTS_BY_ROUND) continue;
            score += list_fit(request, spellings[i], tokens_of(matching->served, trace),
                              matching->widest);
        }
        if (score > best) best = score, matching->spelling = spellings[i];
    }
    if (matching->spelling.bonus) notes_add(notes, "The counts include the bonus token.");
    if (matching->spelling.skip) notes_add(notes, "Each list starts with the prefill step.");
}

// False if the counts cannot be those of the trace's text. `cells` is optional.
static bool count_request(const Matching *matching, size_t trace, Histogram *histogram,
                          int8_t *cells) {
    const ObservedRequest *request = matching->requests[trace];
    int tokens = tokens_of(matching->served, trace), widest = matching->widest;
    bool skips = matching->served->skips_steps;
    if (request->kind != COUNTS_BY_ROUND) {
        for (size_t i = 0; i < request->count; i++) histogram->rounds[i] = request->counts[i];
        double least = histogram_yield(histogram);
        double most = request->kind == COUNTS_ROUNDS_ONLY ? least * widest : least;
        return least <= tokens + 2 * widest && (skips || most + widest >= tokens);
    }
    if (!list_fit(request, matching->spelling, tokens, skips ? tokens : widest)) return false;
    int start = 0;
    for (size_t i = matching->spelling.skip; i < request->count && start < tokens; i++) {
        int accepted = request->counts[i] - matching->spelling.bonus;
        if (accepted > MAX_OBSERVED_DRAFTS) return false;
        histogram->rounds[accepted]++;
        if (cells) cells[start] = (int8_t)accepted;
        start += accepted + 1;
    }
    return true;
}

static bool count_requests(Evidence *evidence, const Matching *matching, Error *err) {
    size_t misfits = 0, example = 0;
    double draft_tokens = 0, rounds = 0; // of the requests that state their drafts
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        if (!matching->requests[trace]) continue;
        int8_t *cells = evidence->rounds.cells ? round_map_trace(&evidence->rounds, trace) : NULL;
        evidence->included[trace] =
            count_request(matching, trace, &evidence->histograms[trace], cells);
        evidence->covered += evidence->included[trace];
        const ObservedRequest *request = matching->requests[trace];
        if (evidence->included[trace] && request->draft_tokens) {
            draft_tokens += request->draft_tokens;
            rounds += request_rounds(request);
        }
        if (!evidence->included[trace] && !misfits++) example = trace;
    }
    for (size_t trace = 0; rounds && trace < evidence->traces; trace++) {
        if (!evidence->included[trace]) continue;
        evidence->totals.draft_tokens +=
            histogram_rounds(&evidence->histograms[trace]) * draft_tokens / rounds;
    }
    if (misfits > evidence->covered) {
        return error_input(err,
                           "the counts of %zu requests do not add up to their traces, as those of "
                           "'%.80s' with %d output tokens; the traces must be the text that the "
                           "engine produced in this run",
                           misfits, matching->served->ids[example],
                           matching->served->output_tokens[example]);
    }
    if (misfits) {
        notes_add(
            evidence->notes,
            "Left out, as their counts do not add up to their text: %zu requests, such as %s.",
            misfits, matching->served->ids[example]);
    }
    return true;
}

static bool sum_requests(Evidence *evidence, const Served *served, Error *err) {
    Histogram sum = {0};
    double tokens = 0;
    for (size_t trace = 0; trace < evidence->traces; trace++) {
        if (!evidence->included[trace]) continue;
        histogram_add(&sum, &evidence->histograms[trace], 1);
        tokens += tokens_of(served, trace);
    }
    Totals *totals = &evidence->totals;
    totals->drafts = histogram_rounds(&sum);
    if (totals->drafts == 0) return error_input(err, "no round with drafts was counted");
    totals->accepted = (evidence->rounds_only ? tokens : histogram_yield(&sum)) - totals->drafts;
    if (evidence->rounds_only) return true;
    int longest = MAX_OBSERVED_DRAFTS;
    while (longest > 1 && sum.rounds[longest] == 0) longest--;
    if (!evidence->draft_length) {
        evidence->draft_length = longest;
        notes_add(evidence->notes,
                  "draft_length = %d is the most that a round accepted. If the engine drafts more, "
                  "its later drafts are never accepted: give its --set draft_length=K.",
                  longest);
    } else if (longest > evidence->draft_length) {
        return error_input(err, "a round accepted %d drafts, but draft_length is %d", longest,
                           evidence->draft_length);
    }
    totals->positions = evidence->draft_length;
    for (int i = totals->positions; i-- > 0;) totals->at[i] = totals->at[i + 1] + sum.rounds[i + 1];
    return true;
}

static bool gather_requests(Evidence *evidence, const Observed *observed, const Served *served,
                            Error *err) {
    int longest = evidence->draft_length ? evidence->draft_length : MAX_OBSERVED_DRAFTS;
    Matching matching = {.served = served,
                         .requests = NEW(const ObservedRequest *, served->count),
                         .widest = longest + 1};
    size_t kinds[COUNTS_ROUNDS_ONLY + 1] = {0};
    for (size_t i = 0; i < observed->count; i++) kinds[observed->requests[i].kind]++;
    evidence->rounds_only = kinds[COUNTS_ROUNDS_ONLY] == observed->count;
    bool by_round = kinds[COUNTS_BY_ROUND] == observed->count;
    evidence->detail = by_round && !served->skips_steps ? DETAIL_ROUNDS : DETAIL_REQUESTS;
    evidence->histograms = NEW(Histogram, served->count);
    bool ok =
        match_requests(&matching, observed, evidence->notes, err) &&
        (!by_round || round_map_init(&evidence->rounds, served->output_tokens, served->count, err));
    // SGLang gives no histogram for a request that had no round.
    for (size_t i = 0; ok && !evidence->rounds_only && i < served->count; i++) {
        const ObservedRequest *request = matching.requests[i];
        if (request && request->kind == COUNTS_ROUNDS_ONLY) matching.requests[i] = NULL;
    }
    if (ok && !served->skips_steps) choose_spelling(&matching, evidence->notes);
    ok = ok && count_requests(evidence, &matching, err) && sum_requests(evidence, served, err);
    free(matching.requests);
    return ok;
}

static void gather_totals(Evidence *evidence, const Observed *observed, const Served *served) {
    Totals *totals = &evidence->totals;
    *totals = observed->totals;
    evidence->detail = totals->positions ? DETAIL_POSITIONS : DETAIL_MEAN;
    double tokens = 0;
    for (; evidence->covered < served->count; evidence->covered++) {
        evidence->included[evidence->covered] = true;
        tokens += tokens_of(served, evidence->covered);
    }
    // With no positions to check it by, the bonus token shows in the text's length.
    double surplus = totals->accepted - tokens;
    double most = (double)served->count * (evidence->draft_length + 1); // from last rounds
    bool is_all_text = surplus >= 0 && surplus <= most && !served->skips_steps;
    if (!totals->positions && totals->accepted >= totals->drafts && is_all_text) {
        totals->accepted -= totals->drafts;
        notes_add(evidence->notes, "The counts include the bonus token.");
    }
}

bool evidence_gather(Evidence *evidence, const Observed *observed, const Served *served,
                     Error *err) {
    *evidence = (Evidence){.format = observed->format,
                           .draft_length =
                               served->draft_length ? served->draft_length : observed->draft_length,
                           .traces = served->count,
                           .included = NEW(bool, served->count),
                           .intervals = intervals_copy(&observed->intervals),
                           .stated = observed->stated,
                           .skips_steps = served->skips_steps,
                           .ids = json_array(),
                           .notes = json_array()};
    for (size_t i = 0; i < served->count; i++) {
        json_array_append_new(evidence->ids, json_string_nocheck(served->ids[i]));
    }
    if (served->prompt_tokens) {
        evidence->prompt_tokens = duplicate(served->prompt_tokens, served->count * sizeof(int32_t));
    }
    if (observed->note.length) notes_add(evidence->notes, "%s", observed->note.data);
    if (observed->draft_length && observed->draft_length != evidence->draft_length) {
        return error_input(err, "the engine drafted %d tokens a round, but draft_length is %d",
                           observed->draft_length, evidence->draft_length);
    }
    if (observed->count) return gather_requests(evidence, observed, served, err);
    gather_totals(evidence, observed, served);
    return true;
}

void evidence_free(Evidence *evidence) {
    free(evidence->included);
    free(evidence->histograms);
    round_map_free(&evidence->rounds);
    intervals_free(&evidence->intervals);
    json_decref(evidence->ids);
    free(evidence->prompt_tokens);
    json_decref(evidence->notes);
    *evidence = (Evidence){0};
}
