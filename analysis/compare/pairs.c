#include "analysis/compare/pairs.h"

#include "analysis/compare/pairing.h"

// 0 where the two are no pair; higher is better.
static int affinity(const Pairing *pairing, size_t baseline, size_t candidate) {
    if (!pairing_holds(pairing, baseline, candidate)) return 0;
    const Result *a = &pairing->left->items[baseline], *b = &pairing->right->items[candidate];
    return 1 + 2 * results_share(a, b, "device_name") + results_share(a, b, "build");
}

static void note_unpaired(const Pairing *pairing, size_t candidate, const json_t *fields,
                          Pairs *pairs) {
    size_t nearest = 0, least = SIZE_MAX;
    for (size_t i = 0; i < pairing->left->count; i++) {
        size_t distance = pairing_distance(pairing, i, candidate, NULL);
        if (distance >= least) continue;
        least = distance;
        nearest = i;
    }
    const Result *result = &pairing->right->items[candidate];
    Text sentence = {0};
    result_describe(result, fields, &sentence);
    text_append(&sentence, " has no baseline: the nearest differs in ");
    pairing_distance(pairing, nearest, candidate, &sentence);
    if (!results_share(&pairing->left->items[nearest], result, "traces_hash")) {
        text_append(&sentence, "; runs on different traces are never paired");
    }
    json_array_append_new(pairs->unpaired, json_string(text_string(&sentence)));
    text_free(&sentence);
}

bool pairs_between(const Results *baselines, const Results *candidates, const char *const *ignored,
                   Pairs *pairs, Error *err) {
    *pairs = (Pairs){.unpaired = json_array()};
    if (baselines->count == 0) return error_input(err, "there is no baseline run");
    if (candidates->count == 0)
        return error_input(err, "there is no run to compare with the baseline");
    Pairing pairing = pairing_new(baselines, candidates, ignored);
    json_t *fields = varying_fields(candidates);
    for (size_t candidate = 0; candidate < candidates->count; candidate++) {
        int best = 0;
        for (size_t i = 0; i < baselines->count; i++)
            best = max_int(best, affinity(&pairing, i, candidate));
        if (best == 0) note_unpaired(&pairing, candidate, fields, pairs);
        for (size_t i = 0; best > 0 && i < baselines->count; i++) {
            if (affinity(&pairing, i, candidate) != best) continue;
            view_add(&pairs->baselines, &baselines->items[i]);
            view_add(&pairs->candidates, &candidates->items[candidate]);
        }
    }
    json_decref(fields);
    pairing_free(&pairing);
    if (pairs->candidates.count > 0) return true;
    return error_input(err, "no runs can be paired: %s",
                       json_string_value(json_array_get(pairs->unpaired, 0)));
}

static bool ignores_every_key(const Result *result, const Filter *filter) {
    for (size_t i = 0; i < filter->count; i++) {
        if (!result_ignores(result, filter_key(filter, i))) return false;
    }
    return true;
}

bool pairs_within(const Results *results, const Filter *baseline, const Results *candidates,
                  const char *const *ignored, Pairs *pairs, Error *err) {
    size_t given = 0;
    while (ignored && ignored[given]) given++;
    const char **names = NEW(const char *, given + baseline->count + 1);
    for (size_t i = 0; i < given; i++) names[i] = ignored[i];
    for (size_t i = 0; i < baseline->count; i++) names[given + i] = filter_key(baseline, i);

    Results baselines = results_matching(results, baseline), others = {0};
    view_drop_duplicates(&baselines);
    for (size_t i = 0; i < candidates->count; i++) {
        const Result *candidate = &candidates->items[i];
        if (filter_accepts(baseline, candidate->row) || ignores_every_key(candidate, baseline))
            continue;
        view_add(&others, candidate);
    }
    bool ok = pairs_between(&baselines, &others, names, pairs, err);
    view_free(&others);
    view_free(&baselines);
    free(names);
    return ok;
}

void pairs_free(Pairs *pairs) {
    view_free(&pairs->baselines);
    view_free(&pairs->candidates);
    json_decref(pairs->unpaired);
    *pairs = (Pairs){0};
}
