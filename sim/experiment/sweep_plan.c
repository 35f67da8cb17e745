#include "sim/experiment/sweep_plan.h"

#include "analysis/store/run_file.h"
#include "base/file.h"
#include "sim/experiment/build.h"

#include <time.h>

bool plan_place_error(const SweepPlan *plan, const Point *point, Error *err) {
    Text label = {0};
    sweep_append_label(plan->sweep, point->settings, &label);
    if (label.length) error_add_place(err, "%s", label.data);
    if (plan->sweep->ini_path) error_add_place(err, "%s", plan->sweep->ini_path);
    text_free(&label);
    return false;
}

Digest planned_run_id(const PlannedPoint *point, int repeat) {
    return point_run_id(&point->point, point->run_key, repeat);
}

bool plan_owns(const SweepPlan *plan, const PlannedPoint *point) {
    return !point->point.skipped &&
           point->group % (size_t)plan->shard.count == (size_t)plan->shard.index;
}

size_t planned_pending_runs(const PlannedPoint *point) {
    size_t count = 0;
    for (int repeat = 0; repeat < point->needed; repeat++) count += point->pending[repeat];
    return count;
}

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

void plan_describe_run(const SweepPlan *plan, const PlannedPoint *point, int repeat,
                       Record *record) {
    const Sweep *sweep = plan->sweep;
    json_t *identity = record->identity;
    json_put_text(identity, "id", planned_run_id(point, repeat).hex);
    json_put_text(identity, "pairing_key", point->pairing_key.hex);
    json_put_text(identity, "kind", point->point.kind);
    json_put_text(identity, "build", build_name());
    put_time_now(identity, "created");
    json_put_int(identity, "repeat", repeat);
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

static bool check_size(const Sweep *sweep, Error *err) {
    const SweepAxis *repeats = sweep_axis(sweep, "repeats");
    size_t runs = sweep_size(sweep);
    if (repeats && runs <= MAX_SWEEP_RUNS) {
        size_t choices = json_array_size(repeats->values), total = 0;
        for (size_t i = 0; i < choices; i++) {
            total += (size_t)json_integer_value(json_array_get(repeats->values, i));
        }
        runs = choices ? runs / choices * total : runs;
    }
    if (runs <= MAX_SWEEP_RUNS) return true;
    return error_input(err, "%s: more than the limit of %d runs in a sweep; split it",
                       sweep->ini_path ? sweep->ini_path : "the sweep", MAX_SWEEP_RUNS);
}

// The index that `known` has for this key of this point's store, folder and device; `fresh` if it
// is new.
static size_t first_index(json_t *known, const PlannedPoint *point, Digest key, size_t fresh) {
    char *name =
        string_format("%s %s %s\n%s", key.hex, json_text_or(point->point.settings, "device", ""),
                      point->output, point->point.folder ? point->point.folder : "");
    size_t index = (size_t)json_int_or(known, name, (int64_t)fresh);
    if (index == fresh) json_put_int(known, name, (int64_t)fresh);
    free(name);
    return index;
}

static void join_group(SweepPlan *plan, size_t index, json_t *families) {
    PlannedPoint *point = &plan->points[index];
    Digest family = point->point.family.hex[0] ? point->point.family : point->pairing_key;
    point->group = first_index(families, point, family, plan->group_count);
    if (point->group == plan->group_count) {
        plan->groups =
            grow(plan->groups, &plan->group_capacity, plan->group_count + 1, sizeof(Group));
        plan->groups[plan->group_count++] = (Group){0};
    }
    Group *group = &plan->groups[point->group];
    group->members = grow(group->members, &group->capacity, group->count + 1, sizeof(size_t));
    group->members[group->count++] = index;
}

static bool add_point(SweepPlan *plan, size_t index, json_t *keys, json_t *families, Error *err) {
    PlannedPoint *planned = &plan->points[index];
    Point *point = &planned->point;
    point_init(point, sweep_point(plan->sweep, index));
    point->skipped = sweep_skips(plan->sweep, point->settings);
    if (!point->skipped && !plan->study->resolve(plan->study->context, point, err)) {
        return plan_place_error(plan, point, err);
    }
    planned->twin = index;
    if (point->skipped) return true;
    planned->output = json_text_or(point->settings, "output", "none");
    if (string_equals(planned->output, "none")) {
        return error_input(err, "the setting output = FOLDER is missing");
    }
    planned->repeats = (int)json_int_or(point->settings, "repeats", 1);
    planned->pairing_key = point_pairing_key(plan->study->table, point);
    planned->run_key = point_run_key(plan->study->table, point);
    planned->twin = first_index(keys, planned, planned->run_key, index);
    PlannedPoint *twin = &plan->points[planned->twin];
    if (twin == planned) join_group(plan, index, families);
    planned->group = twin->group;
    twin->needed = max_int(twin->needed, planned->repeats);
    plan->most_repeats = max_int(plan->most_repeats, planned->repeats);
    return true;
}

static bool is_stored(SweepPlan *plan, const PlannedPoint *point, int repeat) {
    Digest id = planned_run_id(point, repeat);
    Run run = {0};
    Error damage = {0};
    bool found = store_find(point->output, id.hex, &run, &damage);
    run_free(&run);
    char *path = run_file_path(point->output, id.hex);
    if (!found && file_exists(path)) text_printf(&plan->damaged, "warning: %s\n", damage.message);
    free(path);
    return found;
}

static void find_pending(SweepPlan *plan, PlannedPoint *point) {
    point->pending = NEW(bool, (size_t)point->needed + 1);
    if (!plan_owns(plan, point)) return;
    for (int repeat = 0; repeat < point->needed; repeat++) {
        point->pending[repeat] =
            (point->point.must_run && repeat == 0) || !is_stored(plan, point, repeat);
    }
}

bool plan_make(SweepPlan *plan, const Sweep *sweep, const Study *study, Shard shard, Error *err) {
    *plan = (SweepPlan){.sweep = sweep, .study = study, .shard = shard};
    if (!check_size(sweep, err)) return false;
    plan->count = sweep_size(sweep);
    plan->points = NEW(PlannedPoint, plan->count);
    json_t *keys = json_object(), *families = json_object();
    bool ok = true;
    for (size_t step = 0; ok && step < plan->count; step++) {
        ok = add_point(plan, sweep_visit(sweep, step), keys, families, err);
    }
    json_decref(keys);
    json_decref(families);
    if (!ok) return false;
    if (!plan->group_count) {
        error_set(err, ERROR_INPUT, "%s", plan->points[0].point.skipped);
        return plan_place_error(plan, &plan->points[0].point, err);
    }
    for (size_t i = 0; i < plan->count; i++) find_pending(plan, &plan->points[i]);
    return true;
}

static bool used_by_any_point(const SweepPlan *plan, const Setting *setting) {
    const SettingTable *table = plan->study->table;
    void *fields = allocate(1, table->struct_size);
    bool used = false;
    for (size_t i = 0; !used && i < plan->count; i++) {
        if (plan->points[i].point.skipped) continue;
        settings_fill(table, plan->points[i].point.settings, fields);
        used = setting->applies->holds(fields);
    }
    free(fields);
    return used;
}

static bool is_default(const SweepAxis *axis) {
    json_t *only_default = json_pack("[o]", setting_default(axis->setting));
    bool same = json_equal(axis->values, only_default);
    json_decref(only_default);
    return same;
}

void plan_list_idle_settings(const SweepPlan *plan, Text *out) {
    for (size_t i = 0; i < plan->sweep->given; i++) {
        const SweepAxis *axis = &plan->sweep->axes[i];
        const Setting *setting = axis->setting;
        if (!setting->applies || is_default(axis) || used_by_any_point(plan, setting)) continue;
        if (axis->replaced) {
            text_append(out, "warning: --set");
        } else {
            text_printf(out, "warning: %s:%d", plan->sweep->ini_path, axis->line);
        }
        text_printf(out, ": %s has no effect: it needs %s\n", setting->name,
                    setting->applies->text);
    }
}

bool plan_check_point(const SweepPlan *plan, PlannedPoint *point, Error *err) {
    const Study *study = plan->study;
    return !study->check || study->check(study->context, &point->point, &point->memory, err);
}

bool plan_check_expectations(const SweepPlan *plan, Error *err) {
    const Sweep *sweep = plan->sweep;
    if (sweep->expectations.count == 0 && !sweep->report_columns) return true;
    Results planned = {0};
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->points[i].point.skipped) continue;
        Record record;
        record_init(&record);
        plan_describe_run(plan, &plan->points[i], 0, &record);
        results_add_planned(&planned, &record);
        record_free(&record);
    }
    TableChoice table = sweep_table(sweep);
    bool ok =
        expectations_check(&sweep->expectations, &planned, err) &&
        (chosen_check(&planned, &table, err) || error_prefix(err, "%s: [report]", sweep->ini_path));
    results_free(&planned);
    return ok;
}

bool plan_check(SweepPlan *plan, Error *err) {
    bool ok = plan_check_expectations(plan, err);
    for (size_t step = 0; ok && step < plan->count; step++) {
        PlannedPoint *point = &plan->points[sweep_visit(plan->sweep, step)];
        if (!planned_pending_runs(point)) continue;
        ok = plan_check_point(plan, point, err) || plan_place_error(plan, &point->point, err);
    }
    return ok;
}

void plan_free(SweepPlan *plan) {
    for (size_t i = 0; i < plan->count; i++) {
        point_free(&plan->points[i].point);
        free(plan->points[i].pending);
    }
    for (size_t i = 0; i < plan->group_count; i++) free(plan->groups[i].members);
    free(plan->points);
    free(plan->groups);
    text_free(&plan->damaged);
    *plan = (SweepPlan){0};
}
