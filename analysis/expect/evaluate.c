#include "analysis/expect/expectation.h"

#include "analysis/compare/compare.h"
#include "analysis/compare/pairing.h"
#include "analysis/stats/metrics.h"

#include <math.h>

static bool names_a_figure(const Filter *filter) {
    for (size_t i = 0; i < filter->count; i++) {
        if (metric_find(filter_key(filter, i))) return true;
    }
    return false;
}

void expectations_excuse(Expectations *all, const char *setting) {
    if (!all->replaced) all->replaced = json_object();
    json_put_bool(all->replaced, setting, true);
}

// A replaced setting that the filter selects by, or NULL.
static const char *excuse_of(const Expectations *all, const Filter *filter) {
    for (size_t i = 0; i < filter->count; i++) {
        if (json_object_get(all->replaced, filter_key(filter, i))) return filter_key(filter, i);
    }
    return NULL;
}

static bool check_filter(const Expectations *all, const Filter *filter, const json_t *points,
                         const char *side, Error *err) {
    if (!filter_check_keys(filter, points, err)) return false;
    if (names_a_figure(filter)) return true; // known only after the runs
    if (excuse_of(all, filter)) return true;
    for (size_t i = 0; i < json_array_size(points); i++) {
        if (filter_accepts(filter, json_array_get(points, i))) return true;
    }
    return error_input(err, "its %s side matches no point of the sweep", side);
}

static bool load_baseline(const char *store, Results *baseline, Error *err) {
    if (!results_load(baseline, store, (BuildChoice){0}, err)) return false;
    results_finish(baseline);
    if (baseline->damaged)
        return error_input(err, "%s", json_string_value(json_array_get(baseline->damaged, 0)));
    return baseline->count > 0 || error_input(err, "%s: holds no runs", store);
}

static bool check_one(const Expectations *all, const Expectation *expectation, const json_t *points,
                      Error *err) {
    Results baseline = {0};
    bool ok = (!expectation->figure || field_check_name(expectation->figure, NULL, err)) &&
              check_filter(all, &expectation->subject, points, "left", err) &&
              check_filter(all, &expectation->reference, points, "right", err) &&
              (!expectation->store || load_baseline(expectation->store, &baseline, err));
    results_free(&baseline);
    return ok;
}

bool expectations_check(const Expectations *all, const json_t *points, Error *err) {
    for (size_t i = 0; i < all->count; i++) {
        const Expectation *item = &all->items[i];
        if (!check_one(all, item, points, err))
            return error_prefix(err, "%s: %s", item->place, item->name);
    }
    return true;
}

// The cases of one expectation: a run each, or a pair of runs.
typedef struct {
    const Expectation *expectation;
    const json_t *fields; // that tell the results apart
    size_t cases, failures;
    Text lines; // one for each failure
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
    return fabs(value - reference) <=
           expectation->tolerance * (expectation->relative ? fabs(reference) : 1);
}

static bool try_figures(Trial *trial, const Pairs *pairs, Error *err) {
    const Expectation *expectation = trial->expectation;
    const Metric *metric = metric_find(expectation->figure);
    for (size_t i = 0; i < pairs->candidates.count; i++) {
        const Result *subject = &pairs->candidates.items[i], *other = &pairs->baselines.items[i];
        double value, reference;
        if (!read_figure(trial, subject, &value, err) ||
            !read_figure(trial, other, &reference, err))
            return false;
        if (expectation->store && metric && metric->timed &&
            !results_share(subject, other, "device_name")) {
            return error_input(err, "%s is a time, and the baseline is from another device (%s)",
                               expectation->figure,
                               json_text_or(other->row, "device_name", "unknown"));
        }
        judge(trial, subject, figures_agree(expectation, value, reference),
              string_format("%s is %.6g against %.6g", expectation->figure, value, reference));
    }
    return true;
}

static bool rounds_agree(Claim claim, Verdict verdict) {
    if (claim == CLAIM_EQUALS) return verdict == VERDICT_IDENTICAL;
    if (claim == CLAIM_DIFFERS) return verdict != VERDICT_IDENTICAL;
    return verdict == (claim == CLAIM_LOWER ? VERDICT_REGRESSION : VERDICT_HIGHER);
}

static bool try_rounds(Trial *trial, const Pairs *pairs, Error *err) {
    Comparisons all;
    bool ok = compare_pairs(pairs, (CompareOptions){.alpha = DEFAULT_ALPHA}, &all, err);
    for (size_t i = 0; ok && i < all.count; i++) {
        const Comparison *item = &all.items[i];
        if (item->verdict == VERDICT_NO_COUNTS) {
            ok = error_input(err,
                             "bench runs and those with steady_steps have no rounds to compare");
            break;
        }
        judge(trial, item->candidate, rounds_agree(trial->expectation->claim, item->verdict),
              string_format(
                  "%zu of %zu traces differ; acceptance length %.4f against %.4f (p = %.2g)",
                  item->differing_traces, item->traces, item->length.change.candidate,
                  item->length.change.baseline, item->length.p_value));
    }
    comparisons_free(&all);
    return ok;
}

static bool is_about_rounds(const Expectation *expectation) {
    return !expectation->figure || (expectation->claim != CLAIM_WITHIN &&
                                    string_equals(expectation->figure, "acceptance_length"));
}

static bool try_pairs(Trial *trial, const Results *results, const Results *subjects, Error *err) {
    const Expectation *expectation = trial->expectation;
    Results stored = {0};
    Pairs pairs = {0};

    bool ok = expectation->store
                  ? load_baseline(expectation->store, &stored, err) &&
                        pairs_between(&stored, subjects, NULL, &pairs, err)
                  : pairs_within(results, &expectation->reference, subjects, NULL, &pairs, err);
    if (ok && json_array_size(pairs.unpaired)) {
        ok = error_input(err, "%s", json_string_value(json_array_get(pairs.unpaired, 0)));
    }
    if (ok)
        ok = is_about_rounds(expectation) ? try_rounds(trial, &pairs, err)
                                          : try_figures(trial, &pairs, err);
    pairs_free(&pairs);
    results_free(&stored);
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
        }
        text_free(&trial.lines);
    }
    json_decref(fields);
    return ok;
}
