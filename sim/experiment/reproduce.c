#include "sim/experiment/reproduce.h"

#include "analysis/stats/counts.h"
#include "base/random.h"
#include "sim/experiment/build.h"

static bool restore_setting(Sweep *sweep, const char *name, const json_t *value, Error *err) {
    const SweepAxis *axis = sweep_axis(sweep, name);
    if (!axis) return error_input(err, "it has the setting '%s', which this specsim lacks", name);
    if (axis->replaced) return true;
    Text word = {0};
    value_append(&word, value);
    bool ok = sweep_put(sweep, name, text_string(&word), err);
    if (!ok) error_set(err, err->kind, "%s\nGive another with --set %s=...", err->message, name);
    text_free(&word);
    return ok;
}

static bool restore_settings(const Result *stored, Sweep *sweep, Error *err) {
    const char *name;
    json_t *value;
    json_object_foreach(stored->run.settings, name, value) {
        if (!result_ignores(stored, name) && !restore_setting(sweep, name, value, err))
            return false;
    }
    return true;
}

static void note_difference(json_t *differences, const char *name, json_t *stored, json_t *now) {
    if (!stored || !now || json_equal(stored, now)) return;
    json_object_set_new(differences, name, json_pack("{sOsO}", "stored", stored, "now", now));
}

static void note_differences(const Result *stored, const Point *point, json_t *differences) {
    json_t *provenance = json_object(), *value;
    provenance_add_program(provenance);
    json_object_update(provenance, point->provenance);
    const char *name;
    json_object_foreach(provenance, name, value) {
        note_difference(differences, name, json_object_get(stored->run.provenance, name), value);
    }
    json_put_text(provenance, "build", build_name());
    note_difference(differences, "build", json_object_get(stored->run.identity, "build"),
                    json_object_get(provenance, "build"));
    json_decref(provenance);
    json_object_foreach(point->settings, name, value) {
        // A path counts by its contents, and the device by its name; both are provenance.
        if (result_ignores(stored, name) || json_object_get(point->contents, name) ||
            json_object_get(differences, name)) {
            continue;
        }
        note_difference(differences, name, json_object_get(stored->run.settings, name), value);
    }
}

// The counts, with a live run's text folded into each trace's hash.
static Counts counts_with_text(const Record *record) {
    Counts counts = counts_of_record(record);
    const Table *tokens = record_table(record, "tokens");
    const int32_t *trace = table_ints(tokens, "trace"), *token = table_ints(tokens, "token");
    for (size_t i = 0; trace && token && i < tokens->rows; i++) {
        if ((size_t)trace[i] >= counts.traces) continue;
        counts.round_hash[trace[i]] = random_key(counts.round_hash[trace[i]], (uint64_t)token[i]);
    }
    return counts;
}

static bool keep_counts(void *counts, size_t index, Record *record, Error *err) {
    (void)index, (void)err;
    *(Counts *)counts = counts_with_text(record);
    return true;
}

static double acceptance_length(const Counts *counts) {
    double drafts = counts_total(counts, counts->drafts);
    return drafts > 0 ? counts_total(counts, counts->yield) / drafts : 1;
}

static void compare_counts(const Counts *stored, const Counts *now, Reproduction *outcome) {
    outcome->traces = stored->traces > now->traces ? stored->traces : now->traces;
    for (size_t i = 0; i < outcome->traces; i++) {
        outcome->differing_traces +=
            i >= stored->traces || i >= now->traces || stored->round_hash[i] != now->round_hash[i];
    }
    outcome->stored_length = acceptance_length(stored);
    outcome->new_length = acceptance_length(now);
}

bool reproduce_result(const Result *stored, Sweep *sweep, const Study *study, Progress progress,
                      Reproduction *outcome, Error *err) {
    *outcome = (Reproduction){.differences = json_object()};
    bool ok = false;
    Record record = {0};
    Counts before = {0}, now = {0};
    Point point = {0};
    Batch batch = {(const Point *const[]){&point}, 1, progress, keep_counts, &now};
    if (!run_read(&stored->run, &record, err) || !restore_settings(stored, sweep, err)) goto done;
    point_init(&point, sweep_only_point(sweep, err));
    if (!point.settings || !study->resolve(study->context, &point, err)) goto done;
    if (point.skipped) {
        error_set(err, ERROR_INPUT, "%s", point.skipped);
        goto done;
    }
    if (!study->compute(study->context, &batch, err)) goto done;
    before = counts_with_text(&record);
    compare_counts(&before, &now, outcome);
    note_differences(stored, &point, outcome->differences);
    ok = true;
done:
    counts_free(&before);
    counts_free(&now);
    point_free(&point);
    record_free(&record);
    return ok;
}
