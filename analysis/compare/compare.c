#include "analysis/compare/compare.h"

#include "analysis/report/caveats.h"

#include <math.h>

#define NOTABLE_DROP 0.01
enum { DIFFERING_FOR_A_TEST = 3 };

static const Change unknown_change = {
    .baseline = NAN, .candidate = NAN, .estimate = {NAN, NAN, NAN}, .standard_error = NAN};

static bool same_ints(const Table *a, const Table *b, const char *name) {
    const int32_t *first = table_ints(a, name), *second = table_ints(b, name);
    for (size_t i = 0; first && second && i < a->rows; i++) {
        if (first[i] != second[i]) return false;
    }
    return true;
}

static bool is_live(const Record *record) {
    return string_equals(json_text_or(record->settings, "mode", NULL), "live");
}

// Whether row i of both tables is the same trace. A live run's output has a length of its own.
static bool traces_line_up(const Record *baseline, const Record *candidate) {
    const Table *a = record_table(baseline, "traces"), *b = record_table(candidate, "traces");
    char **first = table_texts(a, "id"), **second = table_texts(b, "id");
    if (!first || !second || a->rows != b->rows) return false;
    for (size_t i = 0; i < a->rows; i++) {
        if (!string_equals(first[i], second[i])) return false;
    }
    return same_ints(a, b, "prompt_tokens") &&
           (is_live(baseline) || is_live(candidate) || same_ints(a, b, "output_tokens"));
}

// A trace with no draft weighs nothing, but a run with none has acceptance length 1.
static Ratio length_ratio(const Counts *counts) {
    if (counts_total(counts, counts->drafts) > 0) return acceptance_length_ratio(counts);
    return (Ratio){
        .numerators = counts->rounds, .denominators = counts->rounds, .count = counts->traces};
}

static Change length_change(const Counts *before, const Counts *after) {
    return paired_change(length_ratio(before), length_ratio(after), CHANGE_RELATIVE);
}

static Change tokens_change(const Counts *before, const Counts *after) {
    return paired_change(tokens_per_round_ratio(before), tokens_per_round_ratio(after),
                         CHANGE_RELATIVE);
}

static void compare_parts(json_t *groups, const Counts *before, const Counts *after,
                          Comparison *comparison) {
    json_t *indices;
    if (json_object_size(groups) < 2) json_object_clear(groups);
    comparison->positions = (size_t)min_int(before->positions, after->positions);
    comparison->categories = json_object_size(groups);
    comparison->part_count =
        comparison->positions + comparison->categories * (comparison->tests_tokens ? 2 : 1);
    Finding *part = comparison->parts = NEW(Finding, comparison->part_count);
    for (int i = 0; i < (int)comparison->positions; i++, part++) {
        part->change =
            paired_change(position_ratio(before, i), position_ratio(after, i), CHANGE_ABSOLUTE);
    }
    const char *name;
    json_object_foreach(groups, name, indices) {
        Counts a = counts_select(before, indices), b = counts_select(after, indices);
        if (comparison->tests_tokens) {
            part[comparison->categories] =
                (Finding){.category = string_copy(name), .change = tokens_change(&a, &b)};
        }
        *part++ = (Finding){.category = string_copy(name), .change = length_change(&a, &b)};
        counts_free(&a);
        counts_free(&b);
    }
}

void comparison_count(Comparison *comparison, const Counts *before, const Counts *after,
                      json_t *categories) {
    comparison->traces = before->traces;
    for (size_t i = 0; i < before->traces; i++) {
        comparison->differing_traces += before->round_hash[i] != after->round_hash[i];
    }
    comparison->length.change = length_change(before, after);
    comparison->tokens.change = tokens_change(before, after);
    comparison->tests_tokens =
        row_skips_drafts(comparison->baseline->row) || row_skips_drafts(comparison->candidate->row);
    if (categories) compare_parts(categories, before, after, comparison);
}

static void compare_counts(const Record *baseline, const Record *candidate, bool with_parts,
                           Comparison *comparison) {
    Counts before = counts_of_record(baseline), after = counts_of_record(candidate);
    json_t *categories = with_parts ? traces_by_category(candidate) : NULL;
    comparison_count(comparison, &before, &after, categories);
    json_decref(categories);
    counts_free(&before);
    counts_free(&after);
}

static void compare_latency(Comparison *comparison) {
    const Result *baseline = comparison->baseline, *candidate = comparison->candidate;
    comparison->same_device = results_share(baseline, candidate, "device_name");
    if (!comparison->same_device) return;
    const char *time = json_object_get(candidate->row, "round_us") ? "round_us" : "median_us";
    comparison->time = result_timed_change(baseline, candidate, time);
    comparison->throughput = result_timed_change(baseline, candidate, "decode_tokens_per_s");
}

static bool refuse_traces(const json_t *a, const json_t *b, Error *err) {
    return error_input(
        err, "runs %.12s (%s) and %.12s (%s) are on different traces, so they cannot be paired",
        json_text_or(a, "id", ""), json_text_or(a, "traces", "no traces"),
        json_text_or(b, "id", ""), json_text_or(b, "traces", "no traces"));
}

bool pairs_check_traces(const Pairs *pairs, Error *err) {
    for (size_t i = 0; i < pairs->candidates.count; i++) {
        const Result *a = &pairs->baselines.items[i], *b = &pairs->candidates.items[i];
        if (!results_share(a, b, "traces_hash")) return refuse_traces(a->row, b->row, err);
    }
    return true;
}

static bool compare_pair(Comparison *comparison, bool with_parts, Error *err) {
    compare_latency(comparison);
    Record baseline = {0}, candidate = {0};
    bool ok = run_read(&comparison->baseline->run, &baseline, err) &&
              run_read(&comparison->candidate->run, &candidate, err);
    // A steady run is for timing: it stops after so many steps, wherever its traces then are.
    bool has_counts = ok && record_table(&candidate, "traces") &&
                      json_int_or(baseline.settings, "steady_steps", 0) == 0 &&
                      json_int_or(candidate.settings, "steady_steps", 0) == 0;
    if (has_counts)
        ok = traces_line_up(&baseline, &candidate) ||
             refuse_traces(comparison->baseline->row, comparison->candidate->row, err);
    if (has_counts && ok) compare_counts(&baseline, &candidate, with_parts, comparison);
    record_free(&baseline);
    record_free(&candidate);
    return ok;
}

// Positions and categories are one family of tests, apart from the runs' own, which decide.
static void test_parts(Comparisons *all) {
    Sample p_values = {0};
    for (Comparison *item = all->items; item < all->items + all->count; item++) {
        for (size_t i = 0; i < item->part_count; i++) {
            sample_add(&p_values, change_p_value(&item->parts[i].change, 0));
        }
    }
    holm_adjust(p_values.values, p_values.count);
    size_t next = 0;
    for (Comparison *item = all->items; item < all->items + all->count; item++) {
        for (size_t i = 0; i < item->part_count && next < p_values.count; i++) {
            item->parts[i].p_value = p_values.values[next++];
        }
    }
    sample_free(&p_values);
}

static Verdict verdict_of(const Comparison *comparison, const Finding *finding, double p_beyond,
                          double alpha) {
    if (comparison->traces == 0) return VERDICT_NO_COUNTS;
    if (comparison->differing_traces == 0) return VERDICT_IDENTICAL;
    if (finding->p_value > alpha) return VERDICT_NO_CHANGE;
    if (finding->change.estimate.value > 0) return VERDICT_HIGHER;
    return p_beyond <= alpha ? VERDICT_REGRESSION : VERDICT_LOWER;
}

static int tested_count(const Comparison *comparison) {
    return comparison->tests_tokens ? 2 : 1;
}

static Finding *tested_finding(Comparison *comparison, int index) {
    return index ? &comparison->tokens : &comparison->length;
}

static void test_runs(Comparisons *all) {
    double *any = NEW(double, 2 * all->count), *beyond = NEW(double, 2 * all->count);
    double limit = -all->options.max_drop;
    size_t tests = 0, next = 0;
    for (Comparison *item = all->items; item < all->items + all->count; item++) {
        for (int i = 0; i < tested_count(item); i++, tests++) {
            const Change *change = &tested_finding(item, i)->change;
            any[tests] = change_p_value(change, 0);
            beyond[tests] =
                change->estimate.value < limit || limit == 0 ? change_p_value(change, limit) : 1;
        }
    }
    holm_adjust(any, tests);
    holm_adjust(beyond, tests);
    for (Comparison *item = all->items; item < all->items + all->count; item++) {
        for (int i = 0; i < tested_count(item); i++, next++) {
            Finding *finding = tested_finding(item, i);
            finding->p_value = any[next];
            finding->verdict = verdict_of(item, finding, beyond[next], all->options.alpha);
            if (finding->verdict > item->verdict) item->verdict = finding->verdict;
        }
        item->detectable_drop =
            all->options.max_drop +
            change_detectable(&item->length.change, all->options.alpha / (double)tests);
        all->regressions += item->verdict == VERDICT_REGRESSION;
    }
    free(any);
    free(beyond);
}

const char *comparison_doubt(const Comparison *comparison) {
    if (comparison->differing_traces == 0) return NULL;
    if (comparison->traces < TRACES_FOR_AN_INTERVAL ||
        (comparison->of_engines && comparison->baseline_traces < TRACES_FOR_AN_INTERVAL)) {
        return "too few traces to judge a change: even a large drop can be called not significant, "
               "and intervals are too narrow";
    }
    double worst =
        fmin(comparison->length.change.estimate.value, comparison->tokens.change.estimate.value);
    if (comparison->differing_traces < DIFFERING_FOR_A_TEST && worst < -NOTABLE_DROP)
        return "too few traces differ to test the drop that they show";
    return NULL;
}

Comparison comparison_between(const Result *baseline, const Result *candidate) {
    return (Comparison){.baseline = baseline,
                        .candidate = candidate,
                        .length.change = unknown_change,
                        .tokens = {.change = unknown_change, .p_value = NAN},
                        .time = unknown_change,
                        .throughput = unknown_change};
}

void comparisons_test(Comparisons *all) {
    test_runs(all);
    test_parts(all);
}

bool compare_pairs(const Pairs *pairs, CompareOptions options, Comparisons *all, Error *err) {
    size_t count = pairs->candidates.count;
    *all = (Comparisons){
        .pairs = pairs, .options = options, .items = NEW(Comparison, count), .count = count};
    if (!pairs_check_traces(pairs, err)) return false;
    for (size_t i = 0; i < count; i++) {
        all->items[i] = comparison_between(&pairs->baselines.items[i], &pairs->candidates.items[i]);
        if (!compare_pair(&all->items[i], !options.without_parts, err)) return false;
    }
    comparisons_test(all);
    return true;
}

void comparisons_free(Comparisons *all) {
    for (size_t i = 0; i < all->count; i++) {
        Comparison *item = &all->items[i];
        for (size_t j = 0; j < item->part_count; j++) free(item->parts[j].category);
        free(item->parts);
    }
    free(all->items);
    *all = (Comparisons){0};
}
