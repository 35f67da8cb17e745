#include "sim/cli/experiment.h"

#include "analysis/report/report.h"
#include "sim/cli/output.h"
#include "sim/experiment/runner.h"

#include <signal.h>

const Flag experiment_flags[] = {
    SET_FLAG,
    {.name = "json", .help = "print one JSON object per point of the sweep"},
    {.name = "dry-run", .help = "list the runs and their memory, and write nothing"},
    {.name = "shard",
     .value = "I/N",
     .help = "do one of N shares of the sweep, counted from 0 or from 1; found by itself under "
             "mpirun, srun and Slurm job arrays"},
};

static const int stop_signals[] = {SIGINT, SIGTERM};
static volatile sig_atomic_t stop_signal;

static void note_signal(int number) {
    stop_signal = number;
}

// The first signal stops the sweep cleanly; a second ends the process, which is safe too.
static void handle_stop_signals(void (*handler)(int)) {
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESETHAND | SA_RESTART};
        struct sigaction before;
        sigaction(stop_signals[i], NULL, &before);
        if (before.sa_handler != SIG_IGN) sigaction(stop_signals[i], &action, NULL);
    }
}

static bool show_progress(double done, const char *label) {
    progress_show(done, label);
    return !stop_signal;
}

static void show_failure(const char *message) {
    print_message("run failed: %s", message);
}

// One message for each reason.
static void show_skipped(const SweepPlan *plan) {
    json_t *counts = json_object();
    for (size_t i = 0; i < plan->count; i++) {
        const char *reason = plan->points[i].point.skipped;
        if (reason) json_put_int(counts, reason, json_int_or(counts, reason, 0) + 1);
    }
    for (size_t i = 0; i < plan->count; i++) {
        const Point *point = &plan->points[i].point;
        long count = point->skipped ? (long)json_int_or(counts, point->skipped, 0) : 0;
        if (!count) continue;
        json_object_del(counts, point->skipped);
        Text label = {0};
        sweep_append_label(plan->sweep, point->settings, &label);
        if (count > 1) text_printf(&label, " and %ld more", count - 1);
        print_message("skipped %s: %s", text_string(&label), point->skipped);
        text_free(&label);
    }
    json_decref(counts);
}

static void show_idle_settings(const SweepPlan *plan) {
    Text lines = {0};
    plan_list_idle_settings(plan, &lines);
    print_messages(&lines);
    text_free(&lines);
}

static void show_tally(const SweepPlan *plan, Tally tally) {
    Text line = {0};
    Shard shard = plan->shard;
    if (shard.count > 1) text_printf(&line, "shard %d/%d: ", shard.index, shard.count);
    text_printf(&line, "%zu run%s computed, %zu stored earlier", tally.computed,
                tally.computed == 1 ? "" : "s", tally.found);
    if (tally.failed) text_printf(&line, ", %zu failed", tally.failed);
    const json_t *stores = sweep_axis(plan->sweep, "output")->values;
    if (json_array_size(stores) == 1) {
        text_printf(&line, "; store: %s", json_string_value(json_array_get(stores, 0)));
    }
    print_message("%s", text_string(&line));
    text_free(&line);
}

static void show_results(const Sweep *sweep, const Results *results, bool json) {
    if (!results->count) return;
    Text out = {0}, warnings = {0};
    TableChoice table = sweep_table(sweep);
    Error unfit = {0};
    if (json || !sweep->report_columns || !chosen_write(results, &table, FORMAT_TEXT, &out, &unfit))
        report_results(results, json ? FORMAT_JSON : FORMAT_TEXT, &out);
    print_text(&out);
    if (unfit.kind != ERROR_NONE) print_message("warning: [report]: %s", unfit.message);
    if (json) report_warnings(results, &warnings);
    print_messages(&warnings);
    text_free(&warnings);
    text_free(&out);
}

// `leads` puts the blank line after the verdicts, and not before.
static Status judge(const Expectations *expectations, const Results *results, bool json, bool leads,
                    Error *err) {
    if (!expectations->count) return STATUS_OK;
    Text verdicts = {0};
    size_t failed = 0;
    if (!leads) text_append(&verdicts, "\n");
    bool ok = expectations_evaluate(expectations, results, &verdicts, &failed, err);
    if (leads) text_append(&verdicts, "\n");
    (json ? print_messages : print_text)(&verdicts);
    text_free(&verdicts);
    return ok && failed ? STATUS_FINDING : status_of(ok, err);
}

// Shards print their own JSON rows, so that together they print each once. The table and the
// verdicts need the whole sweep, so they fall to the shard that completes it.
static Status conclude(const SweepPlan *plan, Tally tally, bool json, Error *err) {
    bool sharded = plan->shard.count > 1;
    Results all = {0}, own = {0};
    size_t missing = 0, own_missing = 0;
    bool ok = runner_results(plan, false, &all, &missing, err) &&
              (!sharded || !json || runner_results(plan, true, &own, &own_missing, err));
    Status status = status_of(ok, err);
    bool completes = !missing && (tally.computed || plan->shard.index == 0);
    const Sweep *sweep = plan->sweep;
    bool leads = sweep->report_columns && !json; // before the long tables, they would scroll away
    if (ok && completes && leads) status = judge(&sweep->expectations, &all, json, leads, err);
    if (ok && sharded && json) {
        show_results(sweep, &own, json);
    } else if (ok && (!sharded || completes)) {
        show_results(sweep, &all, json);
    }
    if (ok && completes && !leads) status = judge(&sweep->expectations, &all, json, leads, err);
    if (ok && sharded && missing) {
        print_message("not stored yet: %zu of the sweep's points, left to other shards", missing);
    }
    results_free(&all);
    results_free(&own);
    return tally.failed ? STATUS_FAILED : status;
}

static Status execute(SweepPlan *plan, bool json, Error *err) {
    if (plan->shard.index == 0) show_skipped(plan);
    if (!plan_check(plan, err)) return status_of(false, err);
    Tally tally;
    handle_stop_signals(note_signal);
    bool ok = runner_run(plan, &(Listener){show_progress, show_failure}, &tally, err);
    handle_stop_signals(SIG_DFL);
    progress_end();
    print_messages(&plan->damaged);
    if (ok || tally.computed) show_tally(plan, tally);
    if (!ok) return status_of(false, err);
    if (!stop_signal) return conclude(plan, tally, json, err);
    print_message("interrupted; the same command goes on from here");
    raise(stop_signal); // so that a calling shell stops too
    return STATUS_FAILED;
}

Status run_experiment(const Arguments *arguments, const Study *study, Resources *resources,
                      Error *err) {
    Sweep sweep = {0};
    SweepPlan plan = {0};
    bool json = flag_given(arguments, "json");
    resources->notify = print_message;
    bool ok =
        shard_find(&resources->shard, flag_text(arguments, "shard", NULL), err) &&
        sweep_from_arguments(&sweep, study->table, arguments->operands.items[0], arguments, err) &&
        plan_make(&plan, &sweep, study, resources->shard, err);
    Status status = status_of(ok, err);
    print_messages(&plan.damaged);
    text_clear(&plan.damaged);
    if (ok && plan.shard.index == 0) show_idle_settings(&plan);
    if (ok) status = (flag_given(arguments, "dry-run") ? list_plan : execute)(&plan, json, err);
    plan_free(&plan);
    sweep_free(&sweep);
    resources_close(resources);
    return status;
}
