#include "analysis/expect/expectation.h"

#include "analysis/compare/compare.h"
#include "analysis/compare/pairing.h"

#include <math.h>

// The cases of one expectation: a run each, or a pair of runs.
typedef struct {
    const Expectation *expectation;
    const json_t *fields; // that tell the results apart
    size_t cases, failures;
    Text lines;          // one for each failure
    char *only_evidence; // of the rounds of a single pair, or NULL
    const char *doubt;   // or NULL
} Trial;

// Takes `evidence`.
static void judge(Trial *trial, const Result *result, bool holds, char *evidence) {
    trial->cases++;
    if (!holds) {
        Text run = {0};
        result_describe(result, trial->fields, &run);
        note_write(&trial->lines, FORMAT_TEXT, "        %s: %s", text_string(&run), evidence);
        text_free(&run);
        trial->failures++;
    }
    free(evidence);
}

static bool read_figure(const Trial *trial, const Result *result, double *value, Error *err) {
    *value = json_real_or(result->row, trial->expectation->figure, NAN);
    if (isfinite(*value)) return true;
    Text run = {0};
    result_describe(result, trial->fields, &run);
    error_set(err, ERROR_INPUT, "%s has no %s", text_string(&run), trial->expectation->figure);
    text_free(&run);
    return false;
}

static bool try_bounds(Trial *trial, const Results *subjects, Error *err) {
    const Expectation *expectation = trial->expectation;
    for (size_t i = 0; i < subjects->count; i++) {
        double value;
        if (!read_figure(trial, &subjects->items[i], &value, err)) return false;
        judge(trial, &subjects->items[i], value >= expectation->low && value <= expectation->high,
              string_format("%s is %.6g", expectation->figure, value));
    }
    return true;
}

static bool figures_agree(const Expectation *expectation, double value, double reference) {
    if (expectation->claim == CLAIM_LOWER) return value < reference;
    if (expectation->claim == CLAIM_HIGHER) return value > reference;
    double allowed = expectation->tolerance * (expectation->relative ? fabs(reference) : 1);
    if (expectation->claim == CLAIM_NO_LOWER) return value >= reference - allowed;
    if (expectation->claim == CLAIM_NO_HIGHER) return value <= reference + allowed;
    return fabs(value - reference) <= allowed;
}

static bool try_figures(Trial *trial, const Pairs *pairs, Error *err) {
    const Expectation *expectation = trial->expectation;
    for (size_t i = 0; i < pairs->candidates.count; i++) {
        const Result *subject = &pairs->candidates.items[i], *other = &pairs->baselines.items[i];
        double value, reference;
        if (!read_figure(trial, subject, &value, err) ||
            !read_figure(trial, other, &reference, err))
            return false;
        judge(trial, subject, figures_agree(expectation, value, reference),
              string_format("%s is %.6g against %.6g", expectation->figure, value, reference));
    }
    return true;
}

static bool rounds_agree(Claim claim, const Comparison *item) {
    if (claim == CLAIM_EQUALS) return item->verdict == VERDICT_IDENTICAL;
    if (claim == CLAIM_DIFFERS) return item->verdict != VERDICT_IDENTICAL;
    if (claim == CLAIM_NO_LOWER) return item->verdict != VERDICT_REGRESSION;
    return item->length.verdict == (claim == CLAIM_LOWER ? VERDICT_REGRESSION : VERDICT_HIGHER);
}

static void append_finding(Text *out, const char *figure, const Finding *finding) {
    text_printf(out, "; %s %.4f against %.4f (%+.1f%%, p = %.2g)", figure,
                finding->change.candidate, finding->change.baseline,
                100 * finding->change.estimate.value, finding->p_value);
}

static char *evidence_of(const Comparison *item) {
    Text evidence = {0};
    text_printf(&evidence, "%zu of %zu traces differ", item->differing_traces, item->traces);
    if (item->differing_traces) append_finding(&evidence, "acceptance length", &item->length);
    if (item->differing_traces && item->tests_tokens)
        append_finding(&evidence, "tokens per round", &item->tokens);
    return text_take(&evidence);
}

static bool try_rounds(Trial *trial, const Pairs *pairs, Error *err) {
    const Expectation *expectation = trial->expectation;
    CompareOptions options = {
        .alpha = DEFAULT_ALPHA, .max_drop = expectation->tolerance, .without_parts = true};
    Comparisons all;
    bool ok = compare_pairs(pairs, options, &all, err);
    for (size_t i = 0; ok && i < all.count; i++) {
        const Comparison *item = &all.items[i];
        judge(trial, item->candidate, rounds_agree(expectation->claim, item), evidence_of(item));
        if (expectation->figure && !trial->doubt) trial->doubt = comparison_doubt(item);
    }
    if (ok && all.count == 1) trial->only_evidence = evidence_of(all.items);
    comparisons_free(&all);
    return ok;
}

static bool try_pairs(Trial *trial, const Results *results, const Results *subjects, Error *err) {
    Sides sides = {0};
    bool ok =
        sides_pair(&sides, trial->expectation, results, subjects, err) &&
        (is_about_rounds(trial->expectation) ? try_rounds : try_figures)(trial, &sides.pairs, err);
    sides_free(&sides);
    return ok;
}

static bool run_trial(Trial *trial, const Results *results, Error *err) {
    Results subjects = results_matching(results, &trial->expectation->subject);
    view_drop_duplicates(&subjects);
    bool ok = subjects.count > 0 || error_input(err, "it matches no finished run");
    if (ok && trial->expectation->claim == CLAIM_BETWEEN) {
        ok = try_bounds(trial, &subjects, err);
    } else if (ok) {
        ok = try_pairs(trial, results, &subjects, err);
    }
    view_free(&subjects);
    return ok;
}

// The replaced setting that left this side with no run, or NULL.
static const char *emptied_by(const Expectations *all, const Filter *side, const Results *results) {
    for (size_t i = 0; i < results->count; i++) {
        if (filter_accepts(side, results->items[i].row)) return NULL;
    }
    return excuse_of(all, side);
}

static bool skip(const Expectations *all, const Expectation *item, const Results *results,
                 Text *out) {
    const char *setting = emptied_by(all, &item->subject, results);
    if (!setting) setting = emptied_by(all, &item->reference, results);
    if (!setting) return false;
    note_write(out, FORMAT_TEXT, "skipped %s (%s): --set %s left it no runs", item->name,
               item->place, setting);
    return true;
}

bool expectations_evaluate(const Expectations *all, const Results *results, Text *out,
                           size_t *failed, Error *err) {
    json_t *fields = varying_fields(results);
    bool ok = true;
    *failed = 0;
    for (size_t i = 0; ok && i < all->count; i++) {
        const Expectation *item = &all->items[i];
        if (skip(all, item, results, out)) continue;
        Trial trial = {.expectation = item, .fields = fields};
        ok =
            run_trial(&trial, results, err) || error_prefix(err, "%s: %s", item->place, item->name);
        if (ok && trial.failures) {
            note_write(out, FORMAT_TEXT, "FAILED  %s (%s): in %zu of %zu", item->name, item->place,
                       trial.failures, trial.cases);
            text_append(out, text_string(&trial.lines));
            ++*failed;
        } else if (ok) {
            note_write(out, FORMAT_TEXT, "ok      %s: in %zu of %zu", item->name, trial.cases,
                       trial.cases);
            if (trial.only_evidence)
                note_write(out, FORMAT_TEXT, "        %s", trial.only_evidence);
        }
        if (ok && trial.doubt) note_write(out, FORMAT_TEXT, "        warning: %s", trial.doubt);
        free(trial.only_evidence);
        text_free(&trial.lines);
    }
    json_decref(fields);
    return ok;
}
