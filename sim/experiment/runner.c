#include "sim/experiment/runner.h"

#include "base/clock.h"
#include "sim/experiment/contention.h"

#include <math.h>

typedef struct {
    SweepPlan *plan;
    const Listener *listener;
    Tally *tally;
    size_t batches, batches_done;
    double start_s;
    // Of the batch at work.
    PlannedPoint **members;
    int repeat;
    double batch_start_s;
    Text label;
    Contention contention;
    bool store_failed;
} Runner;

static bool store_run(void *context, size_t index, Record *record, Error *err) {
    Runner *runner = context;
    PlannedPoint *point = runner->members[index];
    plan_describe_run(runner->plan, point, runner->repeat, record);
    contention_put_facts(&runner->contention, record->facts);
    // A stored run is immutable, even if another process was quicker.
    bool stored = store_has(point->output, planned_run_id(point, runner->repeat).hex) ||
                  store_write(point->output, record, err);
    runner->store_failed = !stored;
    point->pending[runner->repeat] = !stored;
    runner->tally->computed += stored;
    return stored;
}

// Phases differ too much in length to be added up, so a batch is taken to be as long as the earlier
// ones. The first has only the share of its phase.
static double share_of_batch(const Runner *runner, double phase_done) {
    if (runner->batches_done == 0) return phase_done;
    double usual_s = (runner->batch_start_s - runner->start_s) / (double)runner->batches_done;
    return fmin((clock_seconds() - runner->batch_start_s) / usual_s, 0.95);
}

static bool report_progress(void *context, const char *phase, double done) {
    Runner *runner = context;
    contention_look(&runner->contention);
    double share =
        ((double)runner->batches_done + share_of_batch(runner, done)) / (double)runner->batches;
    char *label = runner->batches == 1 ? string_copy(phase)
                                       : string_format("%s %.0f%%, run %s", phase, 100 * done,
                                                       text_string(&runner->label));
    if (!runner->listener->progress(share, label)) runner->tally->stopped = true;
    free(label);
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

    runner->batch_start_s = clock_seconds();
    runner->contention =
        contention_begin(string_equals(json_text_or(last->settings, "device", ""), "cuda"));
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

static bool protect_merges(SweepPlan *plan, Error *err) {
    json_t *coming = json_object(), *ids; // store -> the ids of the sweep's runs there
    for (const PlannedPoint *point = plan->points; point < plan->points + plan->count; point++) {
        if (point->point.skipped) continue;
        if (!json_object_get(coming, point->output))
            json_object_set_new(coming, point->output, json_object());
        ids = json_object_get(coming, point->output);
        for (int repeat = 0; repeat < point->needed; repeat++)
            json_put_bool(ids, planned_run_id(point, repeat).hex, true);
    }
    bool ok = true;
    const char *folder;
    json_object_foreach(coming, folder, ids) {
        ok = ok && store_protect_merge(folder, ids, &plan->damaged, err);
    }
    json_decref(coming);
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
    if (!protect_merges(plan, err) || !for_each_store(plan, true, store_create, err)) return false;
    runner.start_s = clock_seconds();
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
