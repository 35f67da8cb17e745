// What can be known of an expectation before any run: whether it has runs to judge.
#include "analysis/expect/expectation.h"

#include "analysis/compare/compare.h"
#include "analysis/stats/metrics.h"

void expectations_excuse(Expectations *all, const char *setting) {
    if (!all->replaced) all->replaced = json_object();
    json_put_bool(all->replaced, setting, true);
}

const char *excuse_of(const Expectations *all, const Filter *side) {
    for (size_t i = 0; i < side->count; i++) {
        if (json_object_get(all->replaced, filter_key(side, i))) return filter_key(side, i);
    }
    return NULL;
}

static bool load_baseline(const char *store, Results *baseline, Error *err) {
    if (!results_load(baseline, store, (BuildChoice){0}, err)) return false;
    results_finish(baseline);
    return results_check_whole(baseline, err) &&
           (baseline->count > 0 || error_input(err, "%s: holds no runs", store));
}

static bool has_rounds(const Result *result) {
    return !string_equals(json_text_or(result->row, "kind", ""), "bench") &&
           json_int_or(result->row, "steady_steps", 0) == 0;
}

static bool check_pair(const Expectation *expectation, const Result *subject, const Result *other,
                       Error *err) {
    if (is_about_rounds(expectation) && !(has_rounds(subject) && has_rounds(other)))
        return error_input(err, "bench runs and those with steady_steps have no rounds to compare");
    const Metric *metric = metric_find(expectation->figure);
    if (!expectation->store || !metric || !metric->timed ||
        results_share(subject, other, "device_name"))
        return true;
    return error_input(err, "%s is a time, and the baseline is from another device (%s)",
                       expectation->figure, json_text_or(other->row, "device_name", "unknown"));
}

bool sides_pair(Sides *sides, const Expectation *expectation, const Results *results,
                const Results *subjects, Error *err) {
    const char *const *ignored = (const char *const *)expectation->ignored;
    Pairs *pairs = &sides->pairs;
    bool ok = expectation->store
                  ? load_baseline(expectation->store, &sides->stored, err) &&
                        pairs_between(&sides->stored, subjects, ignored, pairs, err)
                  : pairs_within(results, &expectation->reference, subjects, ignored, pairs, err);
    if (json_array_size(pairs->unpaired)) {
        return error_input(err,
                           "%s. 'ignoring SETTING' pairs runs that differ in that setting, unless "
                           "it is traces",
                           json_string_value(json_array_get(pairs->unpaired, 0)));
    }
    for (size_t i = 0; ok && i < pairs->candidates.count; i++)
        ok = check_pair(expectation, &pairs->candidates.items[i], &pairs->baselines.items[i], err);
    return ok && (!is_about_rounds(expectation) || pairs_check_traces(pairs, err));
}

void sides_free(Sides *sides) {
    pairs_free(&sides->pairs);
    results_free(&sides->stored);
}

static bool selects_by_settings(const Filter *side, const Results *planned) {
    for (size_t i = 0; i < side->count; i++) {
        if (!json_object_get(planned->items[0].settings, filter_key(side, i))) return false;
    }
    return true;
}

// Clears `known` if the side's runs will be known only afterwards, or if it is excused.
static bool check_side(const Expectations *all, const Filter *side, const Results *planned,
                       const char *name, bool *known, Error *err) {
    if (!results_check_filter(planned, side, err)) return false;
    bool by_settings = selects_by_settings(side, planned);
    for (size_t i = 0; by_settings && i < planned->count; i++) {
        if (filter_accepts(side, planned->items[i].row)) return true;
    }
    *known = false;
    return !by_settings || excuse_of(all, side) ||
           error_input(err, "its %s side matches no point of the sweep", name);
}

static bool check_names(const Expectation *expectation, const Results *planned, Error *err) {
    json_t *rows = results_rows(planned);
    bool ok = !expectation->figure || field_check_name(expectation->figure, NULL, err);
    for (char **name = expectation->ignored; ok && *name; name++)
        ok = field_check_name(*name, rows, err);
    json_decref(rows);
    return ok;
}

static bool check_one(const Expectations *all, const Expectation *expectation,
                      const Results *planned, Error *err) {
    bool known = true;
    if (!check_names(expectation, planned, err) ||
        !check_side(all, &expectation->subject, planned, "left", &known, err) ||
        !check_side(all, &expectation->reference, planned, "right", &known, err))
        return false;
    if (expectation->claim == CLAIM_BETWEEN) return true;
    Sides sides = {0};
    Results subjects = results_matching(planned, &expectation->subject);
    view_drop_duplicates(&subjects);
    bool ok = known ? sides_pair(&sides, expectation, planned, &subjects, err)
                    : !expectation->store || load_baseline(expectation->store, &sides.stored, err);
    view_free(&subjects);
    sides_free(&sides);
    return ok;
}

bool expectations_check(const Expectations *all, const Results *planned, Error *err) {
    for (size_t i = 0; planned->count && i < all->count; i++) {
        const Expectation *item = &all->items[i];
        if (!check_one(all, item, planned, err))
            return error_prefix(err, "%s: %s", item->place, item->name);
    }
    return true;
}
