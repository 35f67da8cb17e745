// A scan, and the counts of any draft length that follow from it.
#include "base/clock.h"
#include "base/text.h"
#include "sim/engine/job.h"
#include "sim/scan/chains.h"

struct Scan {
    size_t count;
    TraceRow *traces;      // they borrow the job's ids
    size_t *first_matches; // by trace: that of its first round
    Matches matches;
    int longest; // draft length
    Fit *fits;
    json_t *facts;
};

static void add_to_fit(void *context, size_t trace, const TokenStats *stats) {
    fit_add(&((Scan *)context)->fits[trace], stats);
}

static Scan *scan_new(const Job *job, const Drafter *drafter) {
    size_t count = job->traces->count, rows = 0;
    Scan *scan = NEW(Scan, 1);
    *scan = (Scan){.count = count,
                   .traces = NEW(TraceRow, count),
                   .first_matches = NEW(size_t, count),
                   .longest = job->spec.draft_length,
                   .fits = NEW(Fit, count),
                   .facts = json_object()};
    for (size_t i = 0; i < count; i++) {
        const Trace *trace = &job->traces->items[i];
        scan->traces[i] = job_trace_row(job, trace);
        scan->first_matches[i] = rows + min_int(trace->prompt_length, trace_state_count(trace));
        rows += trace_state_count(trace);
    }
    uint64_t lengths = drafter_needs(drafter).length_matters ? job->scan_lengths : 0;
    bool confident = job->engine.keep_confidences &&
                     (drafter_is_network(drafter) || drafter_needs(drafter).has_confidence);
    for (int length = 0; length <= scan->longest; length++) {
        if (length != scan->longest && !(lengths >> length & 1)) continue;
        scan->matches.by_length[length] = NEW(Match, rows);
        if (confident && length) scan->matches.confidences[length] = NEW(float, rows *length);
    }
    return scan;
}

void scan_free(Scan *scan) {
    if (!scan) return;
    for (int length = 0; length <= scan->longest; length++) {
        free(scan->matches.by_length[length]);
        free(scan->matches.confidences[length]);
    }
    free(scan->traces);
    free(scan->first_matches);
    free(scan->fits);
    json_decref(scan->facts);
    free(scan);
}

bool scan_run(const Job *job, Scan **result, Error *err) {
    *result = NULL;
    MemoryPlan memory;
    if (!job_check(job, &memory, err)) return false;
    double start = clock_seconds();
    Drafter *drafter = NULL;
    if (!job_open_drafter(job, &drafter, err)) {
        drafter_close(drafter);
        return false;
    }
    Scan *scan = scan_new(job, drafter);
    Teacher teacher = {0};
    bool ok = !job->target || (teacher_open(&teacher, job, drafter, err) &&
                               teacher_score(&teacher, add_to_fit, scan, err));
    if (ok && drafter) {
        ok = drafter_is_network(drafter) ? match_network(&teacher, &scan->matches, err)
                                         : match_on_host(job, drafter, &scan->matches, err);
    }
    teacher_close(&teacher);
    drafter_put_facts(drafter, scan->facts);
    drafter_close(drafter);
    if (job->target) job_put_facts(job, &memory, scan->facts);
    json_put_real(scan->facts, "scan_seconds", clock_seconds() - start);
    if (!ok) scan_free(scan);
    *result = ok ? scan : NULL;
    return ok;
}

static Match clip(Match match, int draft_length) {
    return (Match){min_int(match.offered, draft_length), min_int(match.matched, draft_length)};
}

typedef struct {
    int64_t rounds, drafts, accepted;
} OracleTally;

// The fewest rounds that any choice of draft length per round could take. Stopping short can pay,
// when it leads to a position from which the drafter does better.
static OracleTally oracle(const Match *matches, int starts, int draft_length) {
    OracleTally *best = NEW(OracleTally, starts + MAX_QUERY_LENGTH + 1);
    for (int start = starts - 1; start >= 0; start--) {
        Match match = clip(matches[start], draft_length);
        int choice = match.matched;
        for (int accepted = choice - 1; accepted >= 0; accepted--) {
            if (best[start + accepted + 1].rounds < best[start + choice + 1].rounds)
                choice = accepted;
        }
        OracleTally rest = best[start + choice + 1];
        best[start] = (OracleTally){rest.rounds + 1, rest.drafts + (match.offered > 0),
                                    rest.accepted + choice};
    }
    OracleTally tally = best[0];
    free(best);
    return tally;
}

// The draft length whose pass serves this one.
static int scanned_length(const Scan *scan, int draft_length) {
    return scan->matches.by_length[draft_length] ? draft_length : scan->longest;
}

static const Match *matches_of(const Scan *scan, size_t trace, int draft_length) {
    return scan->matches.by_length[scanned_length(scan, draft_length)] + scan->first_matches[trace];
}

// By column, as this table has a row for every token and is made again for every draft length.
static void add_matches(Table *table, const Scan *scan, size_t trace, int starts,
                        int draft_length) {
    size_t row = table_add_rows(table, starts);
    int32_t *traces = table_ints(table, "trace"), *positions = table_ints(table, "position");
    int32_t *offered = table_ints(table, "offered"), *matched = table_ints(table, "matched");
    for (int start = 0; start < starts; start++, row++) {
        Match match = clip(matches_of(scan, trace, draft_length)[start], draft_length);
        traces[row] = (int32_t)trace;
        positions[row] = scan->traces[trace].prompt_tokens + start;
        offered[row] = match.offered;
        matched[row] = match.matched;
    }
}

static void add_confidences(Record *record, const Scan *scan, int draft_length) {
    int stride = scanned_length(scan, draft_length);
    const float *kept = scan->matches.confidences[stride];
    if (!kept || draft_length == 0) return;
    Table *table = record_add_table(record, &confidence_schema);
    int32_t match = 0;
    for (size_t trace = 0; trace < scan->count; trace++) {
        for (int start = 0; start < scan->traces[trace].output_tokens - 1; start++, match++) {
            const float *own = kept + (scan->first_matches[trace] + start) * stride;
            int offered = clip(matches_of(scan, trace, draft_length)[start], draft_length).offered;
            for (int i = 0; i < offered; i++)
                table_append(table, &confidence_schema, &(ConfidenceRow){match, own[i]});
        }
    }
}

void scan_count(const Scan *scan, int draft_length, Record *record) {
    Table *traces = record_add_table(record, &trace_schema);
    Table *rounds = record_add_table(record, &round_schema);
    Table *matches = record_add_table(record, &match_schema);
    OracleTally ceiling = {0};
    for (size_t i = 0; i < scan->count; i++) {
        TraceRow row = scan->traces[i];
        int starts = max_int(row.output_tokens - 1, 0);
        add_matches(matches, scan, i, starts, draft_length);
        for (int start = 0; start < starts;) {
            Match match = clip(matches_of(scan, i, draft_length)[start], draft_length);
            RoundRow round = {(int32_t)i,    -1, row.prompt_tokens + start, match.offered,
                              match.matched, 0};
            table_append(rounds, &round_schema, &round);
            trace_row_add_round(&row, &round);
            start += match.matched + 1;
        }
        trace_row_set_fit(&row, &scan->fits[i]);
        table_append(traces, &trace_schema, &row);
        OracleTally best = oracle(matches_of(scan, i, draft_length), starts, draft_length);
        ceiling.drafts += best.drafts;
        ceiling.accepted += best.accepted;
    }
    add_confidences(record, scan, draft_length);
    json_object_update(record->facts, scan->facts);
    double accepted = ceiling.drafts ? (double)ceiling.accepted / (double)ceiling.drafts : 0;
    json_put_real(record->facts, "oracle_acceptance_length", 1 + accepted);
    json_put_real(record->facts, "oracle_draft_tokens_per_round", accepted);
}
