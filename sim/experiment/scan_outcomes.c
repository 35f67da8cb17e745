#include "sim/experiment/scan_outcomes.h"

#include "analysis/compare/pairing.h"

#include <string.h>

static int draft_length_of(const Result *scan) {
    return (int)json_int_or(scan->row, "draft_length", 0);
}

// A view. A run that is named may have any drafter.
static Results scans_among(const Results *stored, const Settings *settings) {
    Results scans = {0};
    for (const Result *run = stored->items; run < stored->items + stored->count; run++) {
        bool same_drafter = string_equals(json_text_or(run->row, "drafter", ""),
                                          drafter_name(settings->spec.drafter));
        if (string_equals(json_text_or(run->row, "kind", ""), "scan") && draft_length_of(run) > 0 &&
            (same_drafter || settings->accept_run)) {
            view_add(&scans, run);
        }
    }
    return scans;
}

static bool find_named(const Results *scans, const char *start, size_t *index, Error *err) {
    size_t matches = 0;
    for (size_t i = 0; i < scans->count; i++) {
        if (!string_starts_with(json_text_or(scans->items[i].row, "id", ""), start)) continue;
        *index = i;
        matches++;
    }
    return matches == 1 ||
           error_input(err, "%zu scans have an id that starts with '%.40s'", matches, start);
}

static bool refuse_several(const Pairing *pairing, Error *err) {
    Text names = {0};
    for (size_t i = 1; !names.length && i < pairing->left->count; i++)
        pairing_distance(pairing, 0, i, &names);
    error_set(err, ERROR_INPUT, "its scans differ in %s; name one with accept_run = ID",
              text_string(&names));
    text_free(&names);
    return false;
}

// Among the scans that differ in draft length alone. NULL on an error.
static const Result *choose_scan(const Results *scans, const Settings *settings, Digest *digest,
                                 Error *err) {
    size_t named = 0;
    if (settings->accept_run && !find_named(scans, settings->accept_run, &named, err)) return NULL;
    Pairing pairing = pairing_new(scans, scans, NAMES("draft_length"));
    Partners family = pairing_partners(&pairing, named);
    Hasher *hasher = hasher_new();
    const Result *chosen = NULL;
    for (size_t i = 0; i < family.count; i++) {
        const Result *scan = &scans->items[family.items[i]];
        hasher_add_string(hasher, json_text_or(scan->row, "id", ""));
        if (draft_length_of(scan) >= settings->spec.draft_length &&
            (!chosen || draft_length_of(scan) < draft_length_of(chosen))) {
            chosen = scan;
        }
    }
    *digest = hasher_finish(hasher);
    bool ok =
        (settings->accept_run || family.count == scans->count || refuse_several(&pairing, err)) &&
        (chosen ||
         error_input(err, "no scan has a draft_length of %d or more", settings->spec.draft_length));
    pairing_free(&pairing);
    return ok ? chosen : NULL;
}

// A trace that the scan had follows its own outcomes. Any other starts at a place of its id's.
static void place_traces(ScanOutcomes *outcomes, const Table *scanned, const TraceSet *traces) {
    char **ids = table_texts(scanned, "id");
    const int32_t *outputs = table_ints(scanned, "output_tokens");
    json_t *places = json_object();
    int64_t first = 0;
    for (size_t i = 0; ids && outputs && i < scanned->rows; i++) {
        json_object_set_new(places, ids[i] ? ids[i] : "",
                            json_pack("{sIsi}", "first", (json_int_t)first, "output", outputs[i]));
        first += max_int(outputs[i] - 1, 0);
    }
    outcomes->firsts = NEW(size_t, traces->count);
    for (size_t i = 0; i < traces->count; i++) {
        const Trace *trace = &traces->items[i];
        const json_t *own = json_object_get(places, trace->id);
        outcomes->firsts[i] = json_int_or(own, "output", -1) == trace->length - trace->prompt_length
                                  ? (size_t)json_int_or(own, "first", 0)
                                  : hash_bytes(trace->id, strlen(trace->id)) % outcomes->count;
    }
    json_decref(places);
}

static bool read_scan(ScanOutcomes *outcomes, const Result *scan, int draft_length,
                      const TraceSet *traces, Error *err) {
    Record record = {0};
    bool ok = run_read(&scan->run, &record, err);
    if (ok && draft_length > 0 && draft_length != draft_length_of(scan) &&
        json_int_or(record.facts, "drafts_depend_on_length", 0)) {
        ok = error_input(err,
                         "this drafter's drafts depend on how many follow, so scan a "
                         "draft_length of %d too",
                         draft_length);
    }
    const Table *matches = record_table(&record, "matches");
    const int32_t *matched = table_ints(matches, "matched");
    if (ok && matched && matches->rows) {
        outcomes->count = matches->rows;
        outcomes->matched = NEW(int8_t, matches->rows);
        for (size_t i = 0; i < matches->rows; i++)
            outcomes->matched[i] = (int8_t)min_int(matched[i], MAX_DRAFT_LENGTH);
        place_traces(outcomes, record_table(&record, "traces"), traces);
    }
    record_free(&record);
    return ok && (outcomes->count || error_input(err, "the scan has no round"));
}

bool scan_outcomes_read(ScanOutcomes *outcomes, Digest *digest, const Settings *settings,
                        const TraceSet *traces, Error *err) {
    *outcomes = (ScanOutcomes){0};
    if (settings->spec.accept_rates.count)
        return error_input(err, "give accept_rates or accept_from, not both");
    Results stored = {0};
    bool ok = results_load(&stored, settings->accept_from, (BuildChoice){0}, err);
    Results scans = scans_among(&stored, settings);
    ok = ok && (scans.count || error_input(err, "it holds no scan with drafter = %s",
                                           drafter_name(settings->spec.drafter)));
    const Result *scan = ok ? choose_scan(&scans, settings, digest, err) : NULL;
    ok = scan && read_scan(outcomes, scan, settings->spec.draft_length, traces, err);
    view_free(&scans);
    results_free(&stored);
    return ok || error_prefix(err, "accept_from = %s", settings->accept_from);
}

void scan_outcomes_free(ScanOutcomes *outcomes) {
    free(outcomes->matched);
    free(outcomes->firsts);
    *outcomes = (ScanOutcomes){0};
}
