#include "analysis/compare/engines.h"

#include "analysis/observed/evidence.h"
#include "analysis/observed/reports/read.h"

#include <math.h>
#include <string.h>

#define NO_TRACE SIZE_MAX

// A zeroed value is empty.
typedef struct {
    TraceSet traces;
    Evidence evidence;
} EngineRun;

// What is resampled as one: a text that both runs have, or a trace of one run alone, which adds
// nothing to the other's sums. So the bootstrap is paired where the text is the same, and unpaired
// where it is not.
typedef struct {
    size_t traces[2];
} TextUnit;

static bool is_whole(const Evidence *evidence, const Observed *observed) {
    return evidence->covered == observed->count;
}

// Steps with no draft leave gaps in a list of rounds, and only a list without gaps shows how the
// engine counts.
static bool gather(EngineRun *run, const Observed *observed, Error *err) {
    Served served = served_of_traces(&run->traces);
    bool ok = evidence_gather(&run->evidence, observed, &served, err);
    if (!ok || !is_whole(&run->evidence, observed)) {
        Evidence with_gaps = {0};
        served.skips_steps = true;
        if (evidence_gather(&with_gaps, observed, &served, err) &&
            (!ok || with_gaps.covered > run->evidence.covered)) {
            evidence_free(&run->evidence);
            run->evidence = with_gaps;
            ok = true;
        } else {
            evidence_free(&with_gaps);
        }
    }
    served_free(&served);
    return ok;
}

static bool read_run(EngineRun *run, const char *path, Error *err) {
    Observed observed = {0};
    bool ok = traces_load(&run->traces, path, &(TraceFilter){0}, err) &&
              observed_of_traces(&observed, &run->traces, (ReportOptions){0}, err) &&
              (observed.count ||
               error_input(err,
                           "%s: the engine gave only totals, and a test needs counts for each "
                           "request; 'specsim diagnose --before --after' takes totals",
                           path)) &&
              (gather(run, &observed, err) || error_prefix(err, "%s", path));
    observed_free(&observed);
    return ok;
}

// A trace with no counts had no drafts, but counts that do not add up say nothing.
static bool is_usable(const EngineRun *run, size_t trace) {
    return run->evidence.included[trace] ||
           (!run->traces.items[trace].round_count &&
            histogram_rounds(&run->evidence.histograms[trace]) == 0);
}

static char *text_key(const Trace *trace, bool with_id) {
    Digest digest = digest_of(trace->tokens, (size_t)trace->length * sizeof(int32_t));
    return string_format("%s %d %s", digest.hex, trace->prompt_length, with_id ? trace->id : "");
}

// Gives the candidate's traces that have no partner yet the baseline's of the same text.
static void pair_texts(const EngineRun runs[2], bool with_id, size_t *const partners[2]) {
    json_t *waiting = json_object();
    for (int side = 0; side < 2; side++) {
        for (size_t i = runs[side].traces.count; i-- > 0;) {
            const Trace *trace = &runs[side].traces.items[i];
            if (!trace->tokens || !is_usable(&runs[side], i) || partners[side][i] != NO_TRACE)
                continue;
            char *key = text_key(trace, with_id);
            json_t *indices = json_object_get(waiting, key);
            size_t count = json_array_size(indices);
            if (side == 0) {
                if (!indices) json_object_set_new(waiting, key, indices = json_array());
                json_array_append_new(indices, json_integer((json_int_t)i));
            } else if (count) {
                partners[1][i] = (size_t)json_integer_value(json_array_get(indices, count - 1));
                partners[0][partners[1][i]] = i;
                json_array_remove(indices, count - 1);
            }
            free(key);
        }
    }
    json_decref(waiting);
}

static TextUnit *find_units(const EngineRun runs[2], EngineComparison *result, size_t *count) {
    Comparison *comparison = result->all.items;
    size_t *partners[2], alone[2] = {0};
    for (int side = 0; side < 2; side++) {
        partners[side] = NEW(size_t, runs[side].traces.count);
        for (size_t i = 0; i < runs[side].traces.count; i++) partners[side][i] = NO_TRACE;
    }
    pair_texts(runs, true, partners);
    pair_texts(runs, false, partners);
    for (int side = 0; side < 2; side++) {
        for (size_t i = 0; i < runs[side].traces.count; i++) {
            alone[side] += partners[side][i] == NO_TRACE && is_usable(&runs[side], i);
        }
    }
    TextUnit *units = NEW(TextUnit, runs[0].traces.count + runs[1].traces.count);
    for (int side = 0; side < 2; side++) {
        size_t left_out = 0;
        for (size_t i = 0; i < runs[side].traces.count; i++) {
            size_t partner = partners[side][i];
            // Where one run is a part of the other, the rest would only add noise.
            if (partner == NO_TRACE && (!alone[!side] || !is_usable(&runs[side], i))) {
                left_out++;
            } else if (side == 0 || partner == NO_TRACE) {
                units[(*count)++] =
                    side == 0 ? (TextUnit){{i, partner}} : (TextUnit){{NO_TRACE, i}};
                comparison->paired_traces += partner != NO_TRACE;
            }
        }
        result->missing += left_out;
        if (left_out) {
            notes_add(result->warnings,
                      "%zu traces of %s are left out: the other run lacks them, "
                      "or their counts do not add up to their text",
                      left_out, side ? "the candidate" : "the baseline");
        }
        free(partners[side]);
    }
    return units;
}

static void count_trace(Counts *counts, size_t unit, const EngineRun *run, size_t index) {
    const Trace *trace = &run->traces.items[index];
    const Histogram *histogram = &run->evidence.histograms[index];
    double tokens = fmax(trace->length - trace->prompt_length - 1, 0);
    double drafts = histogram_rounds(histogram), beyond = drafts;
    double yield =
        run->evidence.rounds_only && drafts ? fmax(tokens, drafts) : histogram_yield(histogram);
    counts->drafts[unit] = drafts;
    counts->yield[unit] = yield;
    counts->accepted[unit] = yield - drafts;
    counts->emitted[unit] = tokens;
    counts->rounds[unit] = drafts + fmax(tokens - yield, 0);
    counts->round_hash[unit] =
        hash_bytes(histogram, sizeof *histogram) | 1; // never an absent trace's 0
    for (int i = 0; i < counts->positions; i++) {
        beyond -= histogram->rounds[i];
        counts->accepted_at[i * counts->traces + unit] = beyond;
    }
}

static Counts count_run(const EngineRun *run, int side, const TextUnit *units, size_t count) {
    Counts counts = counts_new(count, run->evidence.totals.positions);
    for (size_t i = 0; i < count; i++) {
        if (units[i].traces[side] != NO_TRACE) count_trace(&counts, i, run, units[i].traces[side]);
    }
    return counts;
}

// The same rounds in another order differ too, where both runs list them.
static void mark_reordered(const EngineRun runs[2], const TextUnit *units, Counts *after) {
    const RoundMap *a = &runs[0].evidence.rounds, *b = &runs[1].evidence.rounds;
    for (size_t i = 0; a->cells && b->cells && i < after->traces; i++) {
        const size_t *traces = units[i].traces;
        if (traces[0] == NO_TRACE || traces[1] == NO_TRACE) continue;
        after->round_hash[i] += memcmp(round_map_trace(a, traces[0]), round_map_trace(b, traces[1]),
                                       (size_t)round_map_tokens(a, traces[0])) != 0;
    }
}

static json_t *units_by_category(const EngineRun runs[2], const TextUnit *units, size_t count) {
    json_t *groups = json_object();
    for (size_t i = 0; i < count; i++) {
        int side = units[i].traces[1] != NO_TRACE;
        const char *category = runs[side].traces.items[units[i].traces[side]].category;
        if (!*category) category = NO_CATEGORY;
        if (!json_object_get(groups, category)) json_object_set_new(groups, category, json_array());
        json_array_append_new(json_object_get(groups, category), json_integer((json_int_t)i));
    }
    return groups;
}

static Result result_of(const EngineRun *run, const Counts *counts) {
    Result result = {.settings = json_object()};
    json_put_text(result.settings, "traces", run->traces.path);
    if (run->evidence.draft_length)
        json_put_int(result.settings, "draft_length", run->evidence.draft_length);
    result.row = json_copy(result.settings);
    json_put_text(result.row, "kind", "recorded");
    json_put_text(result.row, "traces_hash", traces_digest(&run->traces).hex);
    json_put_real(result.row, "num_drafts", counts_total(counts, counts->drafts));
    json_put_real(result.row, "num_rounds", counts_total(counts, counts->rounds));
    static const char *const lists[] = {"labels", "warnings", "time_flags"};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        json_object_set_new(result.row, lists[i], json_array());
    return result;
}

static void compare_runs(const EngineRun runs[2], EngineComparison *result) {
    Comparison *comparison = result->all.items;
    *comparison = comparison_between(&result->runs[0], &result->runs[1]);
    size_t count = 0, own[2] = {0};
    TextUnit *units = find_units(runs, result, &count);
    Counts counts[2];
    for (int side = 0; side < 2; side++) {
        counts[side] = count_run(&runs[side], side, units, count);
        result->runs[side] = result_of(&runs[side], &counts[side]);
        view_add(side ? &result->pairs.candidates : &result->pairs.baselines, &result->runs[side]);
        for (size_t i = 0; i < count; i++) own[side] += units[i].traces[side] != NO_TRACE;
    }
    mark_reordered(runs, units, &counts[1]);
    json_t *categories = units_by_category(runs, units, count);
    comparison_count(comparison, &counts[0], &counts[1], categories);
    comparison->of_engines = true;
    comparison->traces = own[1];
    comparison->baseline_traces = own[0];
    comparison->differing_traces -= own[0] - comparison->paired_traces;
    comparisons_test(&result->all);
    json_decref(categories);
    counts_free(&counts[0]);
    counts_free(&counts[1]);
    free(units);
}

bool compare_engines(const char *const paths[2], CompareOptions options, EngineComparison *result,
                     Error *err) {
    EngineRun runs[2] = {0};
    *result = (EngineComparison){.all = {.pairs = &result->pairs,
                                         .options = options,
                                         .items = NEW(Comparison, 1),
                                         .count = 1},
                                 .warnings = json_array()};
    bool ok = read_run(&runs[0], paths[0], err) && read_run(&runs[1], paths[1], err);
    if (ok) compare_runs(runs, result);
    for (int side = 0; side < 2; side++) {
        evidence_free(&runs[side].evidence);
        traces_free(&runs[side].traces);
    }
    return ok;
}

void engine_comparison_free(EngineComparison *result) {
    comparisons_free(&result->all);
    pairs_free(&result->pairs);
    result_free(&result->runs[0]);
    result_free(&result->runs[1]);
    json_decref(result->warnings);
    *result = (EngineComparison){0};
}
