#include "sim/cli/experiment.h"
#include "sim/cli/output.h"

static const char *state_of(const SweepPlan *plan, const PlannedPoint *point, const char *refusal) {
    if (point->point.skipped) return "skipped";
    if (!plan_owns(plan, point)) return "elsewhere";
    if (refusal) return "refused";
    if (point != &plan->points[point->twin]) return "shared";
    return planned_pending_runs(point) ? "pending" : "stored";
}

static size_t memory_total(MemoryPlan memory) {
    return memory.weights + memory.working + memory.cache;
}

static void print_json_row(const PlannedPoint *point, const char *state, const char *reason) {
    json_t *row = json_copy(point->point.settings);
    json_put_text(row, "state", state);
    if (reason) json_put_text(row, "reason", reason);
    if (!point->point.skipped) json_put_text(row, "pairing_key", point->pairing_key.hex);
    json_put_int(row, "pending_runs", (int64_t)planned_pending_runs(point));
    if (memory_total(point->memory)) {
        json_put_int(row, "weight_bytes", (int64_t)point->memory.weights);
        json_put_int(row, "working_bytes", (int64_t)point->memory.working);
        json_put_int(row, "cache_bytes", (int64_t)point->memory.cache);
        json_put_int(row, "available_bytes", (int64_t)point->memory.available);
    }
    print_json_line(row);
    json_decref(row);
}

static void add_sheet_row(Sheet *sheet, const SweepPlan *plan, const PlannedPoint *point,
                          const char *state, const char *reason) {
    static const char *const headings[] = {"weights", "working", "cache", "total"};
    MemoryPlan memory = point->memory;
    size_t sizes[] = {memory.weights, memory.working, memory.cache, memory_total(memory)};
    Text label = {0};
    sweep_append_label(plan->sweep, point->point.settings, &label);
    sheet_add_row(sheet);
    sheet_put(sheet, "point", ALIGN_RIGHT, "%zu", (size_t)(point - plan->points) + 1);
    sheet_put(sheet, "settings", ALIGN_LEFT, "%s", text_string(&label));
    sheet_put(sheet, "state", ALIGN_LEFT, "%s", state);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        ShortText size = byte_size((double)sizes[i]);
        sheet_put(sheet, headings[i], ALIGN_RIGHT, "%s", memory_total(memory) ? size.text : "");
    }
    if (reason) sheet_put(sheet, "note", ALIGN_LEFT, "%s", reason);
    if (string_equals(state, "shared")) {
        sheet_put(sheet, "note", ALIGN_LEFT, "the same run as point %zu", point->twin + 1);
    }
    text_free(&label);
}

Status list_plan(SweepPlan *plan, bool json, Error *err) {
    char **refusals = NEW(char *, plan->count);
    size_t runs = 0, refused = 0;
    for (size_t step = 0; step < plan->count; step++) {
        size_t index = sweep_visit(plan->sweep, step);
        PlannedPoint *point = &plan->points[index];
        Error refusal = {0};
        runs += planned_pending_runs(point);
        if (!planned_pending_runs(point) || plan_check_point(plan, point, &refusal)) continue;
        refusals[index] = string_copy(refusal.message);
        refused++;
    }
    Sheet sheet = {0};
    for (size_t i = 0; i < plan->count; i++) {
        const PlannedPoint *point = &plan->points[i];
        const char *state = state_of(plan, point, refusals[i]);
        const char *reason = point->point.skipped ? point->point.skipped : refusals[i];
        if (json) {
            print_json_row(point, state, reason);
        } else {
            add_sheet_row(&sheet, plan, point, state, reason);
        }
        free(refusals[i]);
    }
    if (!json) print_sheet(&sheet);
    sheet_free(&sheet);
    free(refusals);
    if (refused)
        return status_of(
            error_input(err, "%zu point%s cannot run", refused, refused == 1 ? "" : "s"), err);
    if (!plan_check_expectations(plan, err)) return status_of(false, err);
    print_message("%zu point%s, %zu run%s to compute", plan->count, plan->count == 1 ? "" : "s",
                  runs, runs == 1 ? "" : "s");
    return STATUS_OK;
}
