#include "analysis/report/results.h"

#include "analysis/report/caveats.h"
#include "analysis/stats/metrics.h"
#include "analysis/stats/summary.h"
#include "base/text.h"

#include <math.h>
#include <string.h>

typedef struct {
    const char *stored, *in_row;
} Rename;

// A setting keeps its name in the row, so facts and provenance of the same name give way.
static const Rename renamed_facts[] = {{"layers", "layers_run"},
                                       {"cache_tokens", "cache_capacity_tokens"}};
static const Rename row_provenance[] = {{"device", "device_name"}, {"commit", "commit"}};
static const char *const row_identity[] = {"id", "pairing_key", "kind", "build", "created"};

const HashedInput hashed_inputs[HASHED_INPUT_COUNT] = {{"model", "model_hash"},
                                                       {"traces", "traces_hash"},
                                                       {"draft_model", "draft_model_hash"},
                                                       {"drafts", "drafts_hash"},
                                                       {"accept_from", "accept_from_hash"}};

static json_t *figures_of_run(const Run *run) {
    json_t *figures = json_copy(run->summary);
    json_object_del(figures, "by_category");
    json_object_update_missing(figures, run->facts);
    for (size_t i = 0; i < COUNT_OF(renamed_facts); i++) {
        json_object_set(figures, renamed_facts[i].in_row,
                        json_object_get(run->facts, renamed_facts[i].stored));
        json_object_del(figures, renamed_facts[i].stored);
    }
    return figures;
}

static Sample over_repeats(const Result *result, const char *figure) {
    Sample values = {0};
    for (size_t i = 0; i < result->repeats; i++) {
        sample_add(&values, json_real_or(json_array_get(result->figures, i), figure, NAN));
    }
    return values;
}

Change result_timed_change(const Result *baseline, const Result *candidate, const char *figure) {
    Sample before = over_repeats(baseline, figure), after = over_repeats(candidate, figure);
    Change change = unpaired_change(before.values, before.count, after.values, after.count);
    sample_free(&before);
    sample_free(&after);
    return change;
}

static void fold_repeats(Result *result) {
    const Metric *metric;
    for (size_t i = 0; (metric = metric_at(i)); i++) {
        if (!metric->timed) continue;
        Sample values = over_repeats(result, metric->name);
        put_estimate(result->row, metric->name,
                     not_negative(mean_interval(values.values, values.count)));
        sample_free(&values);
    }
    Sample accepted = over_repeats(result, "num_accepted_tokens");
    if (sample_quantile(&accepted, 0) < sample_quantile(&accepted, 1)) {
        row_warn(result->row, "counts differ between repeats; those shown are the first repeat's");
    }
    sample_free(&accepted);
}

// Takes over `repeat_ids`.
static void make_row(Result *result, json_t *repeat_ids) {
    const Run *run = &result->run;
    json_t *row = result->row = json_object();
    for (size_t i = 0; i < COUNT_OF(row_identity); i++) {
        json_object_set(row, row_identity[i], json_object_get(run->identity, row_identity[i]));
    }
    json_object_update(row, result->settings);
    json_put_int(row, "num_repeats", (int64_t)result->repeats);
    if (result->repeats > 1) json_object_set(row, "repeat_ids", repeat_ids);
    json_decref(repeat_ids);
    json_object_update_missing(row, json_array_get(result->figures, 0));
    for (size_t i = 0; i < COUNT_OF(row_provenance); i++) {
        json_object_set(row, row_provenance[i].in_row,
                        json_object_get(run->provenance, row_provenance[i].stored));
    }
    for (size_t i = 0; i < HASHED_INPUT_COUNT; i++) {
        const char *hash = hashed_inputs[i].hash;
        json_object_set(row, hash, json_object_get(run->provenance, hash));
    }
    caveats_add(row);
    if (result->repeats > 1) fold_repeats(result);
    caveats_check_times(row, result->figures);
}

void view_add(Results *view, const Result *result) {
    view->items = grow(view->items, &view->capacity, view->count + 1, sizeof(Result));
    view->items[view->count++] = *result;
}

void view_drop_duplicates(Results *view) {
    json_t *seen = json_object();
    size_t before = view->count;
    view->count = 0;
    for (size_t i = 0; i < before; i++) {
        const char *id = json_text_or(view->items[i].row, "id", "");
        if (!json_object_get(seen, id)) view->items[view->count++] = view->items[i];
        json_put_bool(seen, id, true);
    }
    json_decref(seen);
}

void view_free(Results *view) {
    free(view->items);
    *view = (Results){0};
}

// A run whose tables cannot be read keeps the figures that it has.
static void complete_summary(Run *run) {
    Record record;
    if (summary_is_complete(run->summary) || !run_read(run, &record, &(Error){0})) return;
    summary_complete(&record, run->summary);
    record_free(&record);
}

static json_t *categories_of_run(const Run *run) {
    const json_t *list = json_object_get(run->summary, "by_category");
    json_t *by_name = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *figures = json_array_get(list, i);
        json_object_set(by_name, json_text_or(figures, "category", ""), figures);
    }
    return by_name;
}

// Takes the first of the repeats for its own.
static void add_point(Results *results, Run *const *repeats, size_t count, const json_t *settings) {
    Result result = {
        .run = *repeats[0], .repeats = count, .figures = json_array(), .categories = json_array()};
    json_t *ids = json_array();
    for (size_t i = 0; i < count; i++) {
        complete_summary(repeats[i]);
        json_array_append(ids, json_object_get(repeats[i]->identity, "id"));
        json_array_append_new(result.figures, figures_of_run(repeats[i]));
        json_array_append_new(result.categories, categories_of_run(repeats[i]));
    }
    *repeats[0] = (Run){0};
    result.settings = settings ? json_deep_copy(settings) : json_incref(result.run.settings);
    make_row(&result, ids);
    view_add(results, &result);
}

bool results_add(Results *results, const char *folder, const char *const *ids, size_t id_count,
                 const json_t *settings, Error *err) {
    Run *runs = NEW(Run, id_count), **repeats = NEW(Run *, id_count);
    bool ok = true;
    for (size_t i = 0; ok && i < id_count; i++) {
        repeats[i] = &runs[i];
        ok = store_find(folder, ids[i], &runs[i], err);
    }
    if (ok && id_count) add_point(results, repeats, id_count, settings);
    for (size_t i = 0; i < id_count; i++) run_free(&runs[i]);
    free(repeats);
    free(runs);
    return ok;
}

void results_add_planned(Results *results, const Record *record) {
    Run run = {.identity = json_incref(record->identity),
               .settings = json_incref(record->settings),
               .provenance = json_incref(record->provenance),
               .facts = json_object(),
               .summary = json_object()};
    add_point(results, &(Run *){&run}, 1, NULL);
}

static void extend_list(json_t **list, json_t *more) {
    if (more && !*list) *list = json_array();
    json_array_extend(*list, more);
}

static json_t *member_or_new(json_t *object, const char *key, json_t *(*make)(void)) {
    if (!json_object_get(object, key)) json_object_set_new(object, key, make());
    return json_object_get(object, key);
}

char *run_point_name(const Run *run) {
    return string_format("%s %s %.17g", json_text_or(run->identity, "pairing_key", run->file),
                         json_text_or(run->provenance, "device", ""),
                         json_real_or(run->settings, "host_overhead_us", 0));
}

// Point -> build -> the indices of its repeats, all oldest first.
static json_t *group_runs(const RunList *runs, const char *build_prefix) {
    json_t *points = json_object();
    for (size_t i = 0; i < runs->count; i++) {
        const Run *run = &runs->items[i];
        const char *build = json_text_or(run->identity, "build", "");
        if (build_prefix && !string_starts_with(build, build_prefix)) continue;
        char *key = run_point_name(run);
        json_t *builds = member_or_new(points, key, json_object);
        json_array_append_new(member_or_new(builds, build, json_array),
                              json_integer((json_int_t)i));
        free(key);
    }
    return points;
}

static int by_repeat(const void *first, const void *second) {
    int64_t a = json_int_or((*(Run *const *)first)->identity, "repeat", 0);
    int64_t b = json_int_or((*(Run *const *)second)->identity, "repeat", 0);
    return (a > b) - (a < b);
}

static void add_repeats(Results *results, RunList *runs, const json_t *indices) {
    size_t count = json_array_size(indices);
    if (count == 0) return;
    Run **repeats = NEW(Run *, count);
    for (size_t i = 0; i < count; i++) {
        repeats[i] = &runs->items[json_integer_value(json_array_get(indices, i))];
    }
    qsort(repeats, count, sizeof(Run *), by_repeat);
    add_point(results, repeats, count, NULL);
    free(repeats);
}

bool results_load(Results *results, const char *store, BuildChoice choice, Error *err) {
    RunList runs = {0};
    bool ok = store_list(store, &runs, err);
    json_t *points = ok ? group_runs(&runs, choice.build) : NULL, *builds, *indices;
    const char *key, *build;
    json_object_foreach(points, key, builds) {
        size_t newer = json_object_size(builds);
        json_object_foreach(builds, build, indices) {
            if (--newer == 0 || choice.all_builds) add_repeats(results, &runs, indices);
        }
    }
    extend_list(&results->damaged, runs.damaged);
    extend_list(&results->copies, runs.copies);
    json_decref(points);
    run_list_free(&runs);
    return ok;
}

bool results_check_whole(const Results *results, Error *err) {
    size_t damaged = json_array_size(results->damaged);
    if (damaged == 0) return true;
    return error_input(err, "%s%s; that run cannot be judged: run it again, or delete the file",
                       json_string_value(json_array_get(results->damaged, 0)),
                       damaged > 1 ? " (and others)" : "");
}

bool results_share(const Result *a, const Result *b, const char *key) {
    return string_equals(json_text_or(a->row, key, NULL), json_text_or(b->row, key, NULL));
}

static bool lists_setting(const Result *result, const char *attribute, const char *setting) {
    const char *list = json_text_or(result->run.identity, attribute, "");
    size_t length = strlen(setting);
    for (const char *at = list; length && (at = strstr(at, setting)); at += length) {
        if ((at == list || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
    }
    return false;
}

bool result_ignores(const Result *result, const char *setting) {
    return lists_setting(result, "unused_settings", setting);
}

bool result_changes(const Result *result, const char *setting) {
    return lists_setting(result, "changed_settings", setting);
}

void result_free(Result *result) {
    run_free(&result->run);
    json_decref(result->settings);
    json_decref(result->row);
    json_decref(result->figures);
    json_decref(result->categories);
    json_decref(result->plain_categories);
    *result = (Result){0};
}

void results_free(Results *results) {
    for (size_t i = 0; i < results->count; i++) result_free(&results->items[i]);
    free(results->items);
    json_decref(results->damaged);
    json_decref(results->copies);
    *results = (Results){0};
}

json_t *results_setting_names(const Results *results) {
    json_t *names = json_object();
    for (size_t i = 0; i < results->count; i++) {
        json_object_update_missing(names, results->items[i].settings);
    }
    return names;
}
