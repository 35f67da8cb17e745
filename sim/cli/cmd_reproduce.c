#include "analysis/compare/pairing.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/cli/stores.h"
#include "sim/experiment/reproduce.h"
#include "sim/experiment/run_study.h"

static const Flag flags[] = {SET_FLAG, JSON_FLAG};

static const char *id_of(const Run *run) {
    return json_text_or(run->identity, "id", "");
}

// Of any build and repeat.
static bool load_one_run(Results *results, const char *store, const char *prefix, Error *err) {
    RunList runs = {0};
    bool ok = store_list(store, &runs, err);
    size_t matches = 0, found = 0;
    for (size_t i = 0; i < runs.count; i++) {
        if (string_starts_with(id_of(&runs.items[i]), prefix)) matches++, found = i;
    }
    if (ok && matches != 1) {
        ok = error_input(err,
                         "%s: %zu runs have an id that starts with '%s'; 'specsim report "
                         "--json' gives the ids",
                         store, matches, prefix);
    }
    if (ok) {
        Run *run = &runs.items[found];
        *results = (Results){.items = NEW(Result, 1), .count = 1, .capacity = 1};
        results->items[0] = (Result){.run = *run, .repeats = 1, .row = json_copy(run->settings)};
        *run = (Run){0};
    }
    run_list_free(&runs);
    return ok;
}

static void print_json(const Result *result, const Reproduction *outcome) {
    json_t *row = json_object();
    json_put_text(row, "id", id_of(&result->run));
    json_put_bool(row, "identical", !outcome->differing_traces);
    json_put_int(row, "traces", (int64_t)outcome->traces);
    json_put_int(row, "differing_traces", (int64_t)outcome->differing_traces);
    json_put_real(row, "stored_acceptance_length", outcome->stored_length);
    json_put_real(row, "acceptance_length", outcome->new_length);
    json_object_set(row, "differences", outcome->differences);
    print_json_line(row);
    json_decref(row);
}

static void print_verdict(const char *label, const Reproduction *outcome) {
    if (!outcome->differing_traces) {
        print_line("%s: identical counts on %zu traces", label, outcome->traces);
        return;
    }
    print_line("%s: DIFFERENT on %zu of %zu traces; acceptance length was %.4f and is %.4f", label,
               outcome->differing_traces, outcome->traces, outcome->stored_length,
               outcome->new_length);
    if (!json_object_size(outcome->differences)) {
        print_line(
            "  no provenance differs; counts may vary if arrivals follow the measured clock");
    }
    const char *name;
    json_t *change;
    json_object_foreach(outcome->differences, name, change) {
        Text line = {0};
        value_append(&line, json_object_get(change, "stored"));
        text_append(&line, " -> ");
        value_append(&line, json_object_get(change, "now"));
        print_line("  %s: %s", name, text_string(&line));
        text_free(&line);
    }
}

static Status reproduce_one(const Arguments *arguments, const Study *study, const Result *result,
                            const char *label, Error *err) {
    Sweep sweep = {0};
    Reproduction outcome = {0};
    bool ok = sweep_from_arguments(&sweep, study->table, NULL, arguments, err) &&
              (reproduce_result(result, &sweep, study, progress_bar(label), &outcome, err) ||
               error_prefix(err, "run %s", id_of(&result->run)));
    progress_end();
    if (ok && flag_given(arguments, "json")) {
        print_json(result, &outcome);
    } else if (ok) {
        print_verdict(label, &outcome);
    }
    json_decref(outcome.differences);
    sweep_free(&sweep);
    return ok && outcome.differing_traces ? STATUS_FINDING : status_of(ok, err);
}

static Status reproduce_all(const Arguments *arguments, const Results *results, Error *err) {
    Resources resources = {.notify = print_message};
    Study study = run_study(&resources);
    json_t *varying = varying_fields(results);
    Status worst = STATUS_OK;
    size_t tried = 0;
    for (size_t i = 0; i < results->count && worst <= STATUS_FINDING; i++) {
        const Result *result = &results->items[i];
        if (string_equals(json_text_or(result->run.identity, "kind", ""), "bench")) continue;
        Text label = {0};
        text_printf(&label, "%s%s", id_of(&result->run), json_object_size(varying) ? " " : "");
        if (json_object_size(varying)) result_describe(result, varying, &label);
        Status status = reproduce_one(arguments, &study, result, text_string(&label), err);
        if (status > worst) worst = status;
        text_free(&label);
        tried++;
    }
    json_decref(varying);
    resources_close(&resources);
    return tried ? worst : status_of(error_input(err, "no run here has counts to reproduce"), err);
}

static Status reproduce(const Arguments *arguments, Error *err) {
    Words operands = arguments->operands;
    Results results = {0};
    bool ok = operands.count > 1 ? load_one_run(&results, operands.items[0], operands.items[1], err)
                                 : load_stores(operands, (BuildChoice){0}, &results, err);
    Status status = ok ? reproduce_all(arguments, &results, err) : status_of(false, err);
    results_free(&results);
    return status;
}

const Command reproduce_command = {
    .name = "reproduce",
    .summary = "run stored settings again and say whether the counts are identical",
    .operands = "STORE [RUN]",
    .min_operands = 1,
    .max_operands = 2,
    WITH_FLAGS(flags),
    .details = "RUN is the start of a run's id; without it, every point of the store is run.\n"
               "Every round of every trace is compared, and nothing is stored. Where counts\n"
               "differ, the exit status is 1 and the changes in provenance are listed. If the\n"
               "model or the traces have moved, give their new place with --set.\n",
    .run = reproduce};
