#include "analysis/compare/pairs.h"

#include "analysis/compare/pairing.h"

enum { EXPLAINED_UNPAIRED = 20 }; // each explanation looks at every baseline

// Higher is better.
static int affinity(const Result *a, const Result *b) {
    bool same_overhead =
        json_real_or(a->row, "host_overhead_us", 0) == json_real_or(b->row, "host_overhead_us", 0);
    return 4 * results_share(a, b, "device_name") + 2 * results_share(a, b, "build") +
           same_overhead;
}

static void append_nearest(const Pairing *pairing, size_t candidate, Text *sentence) {
    size_t nearest = 0, least = SIZE_MAX;
    for (size_t i = 0; i < pairing->left->count; i++) {
        size_t distance = pairing_distance(pairing, i, candidate, NULL);
        if (distance >= least) continue;
        least = distance;
        nearest = i;
    }
    text_append(sentence, ": the nearest differs in ");
    pairing_distance(pairing, nearest, candidate, sentence);
    if (!results_share(&pairing->left->items[nearest], &pairing->right->items[candidate],
                       "traces_hash"))
        text_append(sentence, "; runs on different traces are never paired");
}

static void note_unpaired(const Pairing *pairing, size_t candidate, const json_t *fields,
                          Pairs *pairs) {
    Text sentence = {0};
    result_describe(&pairing->right->items[candidate], fields, &sentence);
    text_append(&sentence, " has no baseline");
    if (json_array_size(pairs->unpaired) < EXPLAINED_UNPAIRED)
        append_nearest(pairing, candidate, &sentence);
    json_array_append_new(pairs->unpaired, json_string(text_string(&sentence)));
    text_free(&sentence);
}

// `ignored` with room for `more` names, the first of which is returned in `end`.
static const char **extend_names(const char *const *ignored, size_t more, size_t *end) {
    *end = 0;
    while (ignored && ignored[*end]) ++*end;
    const char **names = NEW(const char *, *end + more + 1);
    for (size_t i = 0; i < *end; i++) names[i] = ignored[i];
    return names;
}

static void add_best(const Pairing *pairing, size_t candidate, Partners partners, bool *used,
                     Pairs *pairs) {
    const Result *baselines = pairing->left->items, *result = &pairing->right->items[candidate];
    int best = 0;
    for (size_t i = 0; i < partners.count; i++)
        best = max_int(best, affinity(&baselines[partners.items[i]], result));
    for (size_t i = 0; i < partners.count; i++) {
        if (affinity(&baselines[partners.items[i]], result) != best) continue;
        used[partners.items[i]] = true;
        view_add(&pairs->baselines, &baselines[partners.items[i]]);
        view_add(&pairs->candidates, result);
    }
}

bool pairs_between(const Results *baselines, const Results *candidates, const char *const *ignored,
                   Pairs *pairs, Error *err) {
    *pairs = (Pairs){.unpaired = json_array()};
    if (baselines->count == 0) return error_input(err, "there is no baseline run");
    if (candidates->count == 0)
        return error_input(err, "there is no run to compare with the baseline");
    size_t end;
    const char **names = extend_names(ignored, 1, &end);
    names[end] = "host_overhead_us"; // it changes no measurement
    Pairing pairing = pairing_new(baselines, candidates, names);
    json_t *fields = varying_fields(candidates);
    bool *used = NEW(bool, baselines->count);
    for (size_t candidate = 0; candidate < candidates->count; candidate++) {
        Partners partners = pairing_partners(&pairing, candidate);
        if (partners.count == 0) note_unpaired(&pairing, candidate, fields, pairs);
        add_best(&pairing, candidate, partners, used, pairs);
    }
    for (size_t i = 0; i < baselines->count; i++) {
        if (!used[i]) view_add(&pairs->orphans, &baselines->items[i]);
    }
    free(used);
    free(names);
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
    size_t given;
    const char **names = extend_names(ignored, baseline->count, &given);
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
    size_t unused = pairs->orphans.count;
    pairs->orphans.count = 0;
    for (size_t i = 0; i < unused; i++) { // a plain run has no twin with another padding
        if (!ignores_every_key(&pairs->orphans.items[i], baseline))
            pairs->orphans.items[pairs->orphans.count++] = pairs->orphans.items[i];
    }
    view_free(&others);
    view_free(&baselines);
    free(names);
    return ok;
}

void pairs_free(Pairs *pairs) {
    view_free(&pairs->baselines);
    view_free(&pairs->candidates);
    view_free(&pairs->orphans);
    json_decref(pairs->unpaired);
    *pairs = (Pairs){0};
}
