#include "sim/cli/advise_timings.h"

#include "analysis/store/run_file.h"
#include "base/file.h"
#include "sim/cli/experiment.h"
#include "sim/cli/output.h"
#include "sim/experiment/run_study.h"
#include "sim/experiment/runner.h"

#include <math.h>

// --set replaces any of these.
static const char *const common_settings[] = {"weights=synthetic", "acceptance=scripted",
                                              "time_kernels=off", "repeats=3", NULL};
static const char *const steady_settings[] = {"steady_steps=32", "batch_size=1,4,16,64", NULL};
// vLLM's defaults, but for the batch.
static const char *const served_settings[] = {"scheduler=mixed",    "prefix_cache=on",
                                              "prefill_chunk=8192", "batch_size=256",
                                              "max_traces=256",     NULL};
// The timed drafter is the one whose acceptance is known.
static const char *const drafter_settings[] = {
    "drafter", "draft_model", "drafts",        "ngram_min",           "ngram_max",
    "engine",  "taps",        "draft_cost_us", "draft_token_cost_us", NULL};

bool asks_for_timings(const Arguments *arguments) {
    static const char *const flags[] = {"model", "traces", "rate", "batch", "set", "output"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (flag_given(arguments, flags[i])) return true;
    }
    return false;
}

static bool set_each(Sweep *sweep, const char *const *assignments, Error *err) {
    for (; *assignments; assignments++) {
        if (!sweep_set(sweep, *assignments, err)) return false;
    }
    return true;
}

static bool put_number(Sweep *sweep, const char *name, double value, Error *err) {
    Text text = {0};
    text_append_real(&text, value);
    bool ok = sweep_put(sweep, name, text_string(&text), err);
    text_free(&text);
    return ok;
}

static bool set_list(Sweep *sweep, const char *name, const char *list, Error *err) {
    char *assignment = string_format("%s=%s", name, list);
    bool ok = sweep_set(sweep, assignment, err);
    free(assignment);
    return ok;
}

static bool set_from_flag(Sweep *sweep, const Arguments *arguments, const char *flag,
                          const char *name, Error *err) {
    return !flag_given(arguments, flag) ||
           set_list(sweep, name, flag_text(arguments, flag, ""), err) ||
           error_prefix(err, "--%s", flag);
}

static bool is_replaced(const Arguments *arguments, const char *name) {
    Sweep sweep;
    sweep_init(&sweep, &run_settings);
    // An error shows when the arguments are applied for good.
    bool replaced = !sweep_apply_arguments(&sweep, arguments, &(Error){0}) ||
                    sweep_axis(&sweep, name)->replaced;
    sweep_free(&sweep);
    return replaced;
}

// A file of the acceptance run may have moved, which matters only if it is needed.
static bool inherit(Sweep *sweep, const Question *question, const char *name, Error *err) {
    const json_t *value = json_object_get(question->source->settings, name);
    if (!value || result_ignores(question->source, name) || is_replaced(question->arguments, name))
        return true;
    Text word = {0};
    value_append(&word, value);
    bool ok = sweep_put(sweep, name, text_string(&word), err) ||
              error_prefix(err, "the run that gives acceptance");
    text_free(&word);
    return ok;
}

static char *store_of(const Run *run) {
    char *folder = path_folder(run->file);
    char *store = string_equals(path_name(folder), RUNS_FOLDER) ? path_folder(folder)
                                                                : string_copy(run->file);
    free(folder);
    return store;
}

// A scan has the outcome at every position; a replay gives only its rates.
static bool put_script(Sweep *sweep, const Question *question, Error *err) {
    const Result *source = question->source;
    if (string_equals(json_text_or(source->row, "mode", ""), "scan")) {
        char *store = store_of(&source->run);
        bool ok = sweep_put(sweep, "accept_from", store, err) &&
                  sweep_put(sweep, "accept_run", json_text_or(source->row, "id", ""), err);
        free(store);
        return ok;
    }
    const json_t *counts = json_object_get(source->row, "accepted_per_position");
    double drafts = fmax(json_real_or(source->row, "num_drafts", 0), 1);
    Text rates = {0};
    for (size_t i = 0; i < json_array_size(counts); i++)
        text_printf(&rates, "%.4f ", json_number_value(json_array_get(counts, i)) / drafts);
    bool ok = sweep_put(sweep, "accept_rates", text_string(&rates), err);
    text_free(&rates);
    return ok;
}

// The user's own settings come last. The sweep needs sweep_free either way.
static bool begin_sweep(Sweep *sweep, const Question *question, bool served, Error *err) {
    const Arguments *arguments = question->arguments;
    sweep_init(sweep, &run_settings);
    bool ok = inherit(sweep, question, "model", err) && inherit(sweep, question, "traces", err) &&
              set_each(sweep, common_settings, err) &&
              set_each(sweep, served ? served_settings : steady_settings, err) &&
              (served || put_number(sweep, "context", question->context, err)) &&
              set_from_flag(sweep, arguments, "batch", "batch_size", err) &&
              (!served || set_from_flag(sweep, arguments, "rate", "request_rate", err)) &&
              set_list(sweep, "draft_length", text_string(&question->draft_lengths), err) &&
              sweep_put(sweep, "output", flag_text(arguments, "output", "results/advise"), err) &&
              (is_replaced(arguments, "accept_rates") || put_script(sweep, question, err));
    for (const char *const *name = drafter_settings; ok && *name; name++)
        ok = inherit(sweep, question, *name, err);
    return ok && sweep_apply_arguments(sweep, arguments, err);
}

static bool show_progress(double done, const char *label) {
    progress_show(done, label);
    return true;
}

static void show_failure(const char *message) {
    print_message("run failed: %s", message);
}

static bool refuse_skipped(const SweepPlan *plan, Error *err) {
    for (size_t i = 0; i < plan->count; i++) {
        const Point *point = &plan->points[i].point;
        if (!point->skipped) continue;
        error_set(err, ERROR_INPUT, "%s", point->skipped);
        return plan_place_error(plan, point, err);
    }
    return true;
}

static bool run_sweep(Question *question, const Sweep *sweep, Results *timed, Error *err) {
    Study study = run_study(&question->resources);
    SweepPlan plan = {0};
    Tally tally = {0};
    size_t missing = 0;
    bool ok = plan_make(&plan, sweep, &study, question->resources.shard, err) &&
              refuse_skipped(&plan, err) && plan_check(&plan, err) &&
              runner_run(&plan, &(Listener){show_progress, show_failure}, &tally, err);
    progress_end();
    if (ok && tally.computed) {
        print_message("timed %zu run%s, and found %zu in %s", tally.computed,
                      tally.computed == 1 ? "" : "s", tally.found, plan.points[0].output);
    }
    ok = ok && runner_results(&plan, false, timed, &missing, err) &&
         (!missing || error_run(err, "%zu of the timings failed", missing));
    plan_free(&plan);
    return ok;
}

bool question_time_steps(Question *question, Calibration *calibration, Results *timed, Error *err) {
    bool ok = true;
    for (size_t i = 0; ok && i < calibration->count; i++) {
        EngineStep *step = &calibration->steps[i];
        Sweep sweep;
        ok = begin_sweep(&sweep, question, false, err) &&
             put_number(&sweep, "batch_size", step->batch_size, err) &&
             put_number(&sweep, "draft_length", step->draft_length, err) &&
             (!step->context || put_number(&sweep, "context", step->context, err)) &&
             run_sweep(question, &sweep, timed, err);
        sweep_free(&sweep);
    }
    return ok || error_prefix(err, "--calibrate");
}

static bool put_clock(Sweep *sweep, StepCost cost, Error *err) {
    const json_t *layers = sweep_axis(sweep, "layers")->values;
    if (json_array_size(layers) > 1 || json_number_value(json_array_get(layers, 0)) > 0)
        return error_input(err, "arrivals need the whole model's times, so they take no `layers`");
    return put_number(sweep, "clock_scale", cost.scale, err) &&
           put_number(sweep, "clock_step_us", cost.step_us, err) &&
           put_number(sweep, "clock_draft_us", cost.draft_us, err);
}

bool question_time_loads(Question *question, StepCost cost, Results *timed, Error *err) {
    Sweep sweep;
    bool ok = begin_sweep(&sweep, question, question->served, err) &&
              (!question->served || put_clock(&sweep, cost, err)) &&
              run_sweep(question, &sweep, timed, err);
    sweep_free(&sweep);
    return ok;
}

// Times bend little between the longer drafts, so only some of those are timed.
static bool choose_source(Question *question, const Results *acceptance, Error *err) {
    bool known[MAX_DRAFT_LENGTH + 1] = {false};
    int longest = 0, shortest = MAX_DRAFT_LENGTH;
    for (size_t i = 0; i < acceptance->count; i++) {
        const Result *run = &acceptance->items[i];
        if (!results_share(run, &acceptance->items[0], "drafter")) {
            return error_input(err, "the stores give several drafters' acceptance; choose with "
                                    "--acceptance drafter=NAME");
        }
        int length = min_int((int)json_int_or(run->row, "draft_length", 0), MAX_DRAFT_LENGTH);
        known[length] = true;
        if (length > longest) question->source = run;
        longest = max_int(longest, length);
        shortest = min_int(shortest, length);
    }
    text_append(&question->draft_lengths, "0");
    for (int length = 1; length <= longest; length++) {
        bool wanted = length <= 4 || length == 6 || length % 4 == 0;
        if (known[length] && (wanted || length == shortest || length == longest))
            text_printf(&question->draft_lengths, ",%d", length);
    }
    return true;
}

typedef struct {
    double tokens, context_tokens;
    bool has_arrivals;
} TrafficTotals;

static bool add_trace(void *context, Trace *trace, Error *err) {
    (void)err;
    TrafficTotals *totals = context;
    double output = trace->length - trace->prompt_length;
    totals->tokens += output;
    totals->context_tokens += output * (trace->prompt_length + output / 2);
    totals->has_arrivals |= !isnan(trace->arrival_s);
    return true;
}

static bool measure_traffic(Question *question, Error *err) {
    const Arguments *arguments = question->arguments;
    Sweep sweep;
    TrafficTotals totals = {0};
    bool ok = begin_sweep(&sweep, question, false, err);
    if (ok) {
        json_t *point = sweep_point(&sweep, 0);
        Settings settings;
        settings_fill(&run_settings, point, &settings);
        ok = settings.traces
                 ? traces_visit(settings.traces, &settings.filter, add_trace, &totals, err)
                 : error_input(err, "give the traffic with --traces FILE");
        json_decref(point);
    }
    question->context = (int)lround(totals.context_tokens / fmax(totals.tokens, 1));
    question->served =
        flag_given(arguments, "rate") || (totals.has_arrivals && !flag_given(arguments, "batch"));
    sweep_free(&sweep);
    return ok;
}

bool question_open(Question *question, const Arguments *arguments, const Results *acceptance,
                   Error *err) {
    *question = (Question){.arguments = arguments, .resources = {.notify = print_message}};
    return shard_find(&question->resources.shard, "0/1", err) &&
           choose_source(question, acceptance, err) && measure_traffic(question, err);
}

void question_close(Question *question) {
    resources_close(&question->resources);
    text_free(&question->draft_lengths);
}
