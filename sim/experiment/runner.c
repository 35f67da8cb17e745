#include "sim/experiment/runner.h"

#include "sim/experiment/build.h"

#include <time.h>

typedef struct {
    SweepPlan *plan;
    const Listener *listener;
    Tally *tally;
    size_t batches, batches_done;
    // Of the batch at work.
    PlannedPoint **members;
    int repeat;
    Text label;
    bool store_failed;
} Runner;

static void put_time_now(json_t *object, const char *key) {
    struct timespec now;
    struct tm utc;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
    char *text = string_format("%s.%06ldZ", seconds, now.tv_nsec / 1000);
    json_put_text(object, key, text);
    free(text);
}

static void describe_run(const Runner *runner, const PlannedPoint *point, Record *record) {
    const Sweep *sweep = runner->plan->sweep;
    json_t *identity = record->identity;
    json_put_text(identity, "id", planned_run_id(point, runner->repeat).hex);
    json_put_text(identity, "pairing_key", point->pairing_key.hex);
    json_put_text(identity, "kind", point->point.kind);
    json_put_text(identity, "build", build_name());
    put_time_now(identity, "created");
    json_put_int(identity, "repeat", runner->repeat);
    json_put_text(identity, "ini_name", sweep->ini_name ? sweep->ini_name : "");
    json_put_text(identity, "ini_text", sweep->ini_text ? sweep->ini_text : "");
    char *unused = point_unused_settings(sweep->table, &point->point);
    json_put_text(identity, "unused_settings", unused);
    free(unused);
    char *changed = point_changed_settings(sweep->table, &point->point);
    json_put_text(identity, "changed_settings", changed);
    free(changed);
    json_object_update(record->settings, point->point.settings);
    provenance_add_program(record->provenance);
    json_object_update(record->provenance, point->point.provenance);
}

static bool store_run(void *context, size_t index, Record *record, Error *err) {
    Runner *runner = context;
    PlannedPoint *point = runner->members[index];
    describe_run(runner, point, record);
    // A stored run is immutable, even if another process was quicker.
    bool stored = store_has(point->output, planned_run_id(point, runner->repeat).hex) ||
                  store_write(point->output, record, err);
    runner->store_failed = !stored;
    point->pending[runner->repeat] = !stored;
    runner->tally->computed += stored;
    return stored;
}

static bool report_progress(void *context, const char *phase, double done) {
    (void)phase;
    Runner *runner = context;
    double share = ((double)runner->batches_done + done) / (double)runner->batches;
    if (!runner->listener->progress(share, text_string(&runner->label))) {
        runner->tally->stopped = true;
    }
    return !runner->tally->stopped;
}

static bool is_pending(const PlannedPoint *point, int repeat) {
    return repeat < point->needed && point->pending[repeat];
}

// Returns how many of the group's points have yet to run this repeat; `members` is optional.
static size_t gather(const SweepPlan *plan, const Group *group, int repeat,
                     PlannedPoint **members) {
    size_t count = 0;
    for (size_t i = 0; i < group->count; i++) {
        PlannedPoint *point = &plan->points[group->members[i]];
        if (!is_pending(point, repeat)) continue;
        if (members) members[count] = point;
        count++;
    }
    return count;
}

static bool run_batch(Runner *runner, size_t count, Error *err) {
    const SweepPlan *plan = runner->plan;
    const Point **points = NEW(const Point *, count);
    for (size_t i = 0; i < count; i++) points[i] = &runner->members[i]->point;
    const Point *last = &runner->members[count - 1]->point;
    text_clear(&runner->label);
    text_printf(&runner->label, "%zu/%zu ", runner->batches_done + 1, runner->batches);
    sweep_append_label(plan->sweep, last->settings, &runner->label);

    Batch batch = {points, count, {report_progress, runner}, store_run, runner};
    size_t computed_before = runner->tally->computed;
    Error failure = {0};
    bool ok = !report_progress(runner, "loading", 0) ||
              plan->study->compute(plan->study->context, &batch, &failure);
    free(points);
    runner->batches_done++;
    if (ok || runner->tally->stopped) return true;
    if (runner->store_failed) return error_run(err, "%s", failure.message);
    runner->tally->failed += count - (runner->tally->computed - computed_before);
    plan_place_error(plan, last, &failure);
    runner->listener->failure(failure.message);
    return true;
}

static bool run_batches(Runner *runner, Error *err) {
    const SweepPlan *plan = runner->plan;
    for (runner->repeat = 0; runner->repeat < plan->most_repeats; runner->repeat++) {
        for (size_t i = 0; i < plan->group_count && !runner->tally->stopped; i++) {
            size_t count = gather(plan, &plan->groups[i], runner->repeat, runner->members);
            if (count && !run_batch(runner, count, err)) return false;
        }
    }
    return true;
}

// Calls `visit` once for each store that this process has points in; with `pending_only`, work.
static bool for_each_store(const SweepPlan *plan, bool pending_only,
                           bool (*visit)(const char *folder, Error *err), Error *err) {
    json_t *seen = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < plan->count; i++) {
        const PlannedPoint *point = &plan->points[i];
        if (!plan_owns(plan, point) || (pending_only && !planned_pending_runs(point))) continue;
        if (json_object_get(seen, point->output)) continue;
        json_put_bool(seen, point->output, true);
        ok = visit(point->output, err);
    }
    json_decref(seen);
    return ok;
}

bool runner_run(SweepPlan *plan, const Listener *listener, Tally *tally, Error *err) {
    *tally = (Tally){0};
    Runner runner = {.plan = plan, .listener = listener, .tally = tally};
    for (size_t i = 0; i < plan->count; i++) {
        const PlannedPoint *point = &plan->points[i];
        if (plan_owns(plan, point))
            tally->found += (size_t)point->needed - planned_pending_runs(point);
    }
    for (int repeat = 0; repeat < plan->most_repeats; repeat++) {
        for (size_t i = 0; i < plan->group_count; i++) {
            runner.batches += gather(plan, &plan->groups[i], repeat, NULL) > 0;
        }
    }
    if (!for_each_store(plan, true, store_create, err)) return false;
    runner.members = NEW(PlannedPoint *, plan->count);
    bool ok = run_batches(&runner, err) && for_each_store(plan, false, store_merge, err);
    free(runner.members);
    text_free(&runner.label);
    return ok;
}

// Sets `whole` if every repeat is stored.
static bool add_result(const SweepPlan *plan, const PlannedPoint *point, Results *results,
                       bool *whole, Error *err) {
    Digest *digests = NEW(Digest, (size_t)point->repeats);
    const char **ids = NEW(const char *, (size_t)point->repeats);
    *whole = true;
    for (int repeat = 0; *whole && repeat < point->repeats; repeat++) {
        digests[repeat] = planned_run_id(point, repeat);
        ids[repeat] = digests[repeat].hex;
        *whole = plan_owns(plan, point) ? !is_pending(&plan->points[point->twin], repeat)
                                        : store_has(point->output, ids[repeat]);
    }
    bool ok = !*whole || results_add(results, point->output, ids, (size_t)point->repeats,
                                     point->point.settings, err);
    free(ids);
    free(digests);
    return ok;
}

bool runner_results(const SweepPlan *plan, bool own_only, Results *results, size_t *missing,
                    Error *err) {
    *missing = 0;
    for (size_t i = 0; i < plan->count; i++) {
        const PlannedPoint *point = &plan->points[i];
        if (point->point.skipped || (own_only && !plan_owns(plan, point))) continue;
        bool whole = false;
        if (!add_result(plan, point, results, &whole, err)) return false;
        *missing += !whole;
    }
    results_finish(results);
    return true;
}
