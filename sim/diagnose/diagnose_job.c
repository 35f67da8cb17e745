#include "sim/diagnose/diagnose_job.h"

#include "base/file.h"
#include "sim/diagnose/observed_file.h"
#include "sim/experiment/run_study.h"
#include "sim/scan/states.h"
#include "sim/spec/faults.h"

_Static_assert((int)MAX_DRAFT_LENGTH == (int)MAX_OBSERVED_DRAFTS, "a report must fit a replay");

bool faults_are_approximate(FaultSet faults, bool on_saved_states) {
    // Filler rows follow the engine's own batches, and no state is saved for a rejected draft.
    return has_fault(faults, FAULT_FILLER_WRITES) ||
           (on_saved_states && has_fault(faults, FAULT_PADDED_STALE));
}

static bool has_value(const Sweep *sweep, const char *name, const char *value) {
    const json_t *values = sweep_axis(sweep, name)->values;
    return json_array_size(values) == 1 &&
           string_equals(json_string_value(json_array_get(values, 0)), value);
}

// Turns any experiment into a correct replay, in a store beside its own runs.
static bool make_correct_replay(Sweep *sweep, Error *err) {
    static const char *const fixed[][2] = {{"mode", "replay"},     {"fault", "none"},
                                           {"repeats", "1"},       {"time_kernels", "off"},
                                           {"keep_drafts", "off"}, {"steady_steps", "0"}};
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        if (!sweep_put(sweep, fixed[i][0], fixed[i][1], err)) return false;
    }
    expectations_free(&sweep->expectations);
    // All strategies give the same drafts, and these two can have every fault. On saved states the
    // rejected rows are wrong, and the entries from drafting are the closer stand-in for theirs.
    bool masked =
        has_value(sweep, "padding", "padded_masked") || !has_value(sweep, "states", "none");
    const json_t *output = json_array_get(sweep_axis(sweep, "output")->values, 0);
    char *store = path_join(json_string_value(output), "diagnose");
    bool ok = sweep_put(sweep, "padding", masked ? "padded_masked" : "padded", err) &&
              sweep_put(sweep, "output", store, err);
    free(store);
    return ok;
}

static bool read_trace_counts(Observed *observed, const TraceSet *traces, Error *err) {
    for (const Trace *trace = traces->items; trace < traces->items + traces->count; trace++) {
        if (!trace->round_count) continue;
        observed->format = "the traces' accepted_per_round";
        observed_add_request(observed, &(ObservedRequest){.id = trace->id,
                                                          .counts = trace->accepted_per_round,
                                                          .count = (size_t)trace->round_count,
                                                          .line = trace->line});
    }
    return observed->count ||
           error_input(err,
                       "%s: no trace has accepted_per_round, so a file with the engine's counts "
                       "is needed too",
                       traces->path);
}

static bool gather(DiagnoseJob *diagnose_job, const Observed *observed, const Job *job,
                   Error *err) {
    const TraceSet *traces = job->traces;
    const SweepAxis *length = sweep_axis(&diagnose_job->sweep, "draft_length");
    bool stated = (length->line || length->replaced) && json_array_size(length->values) == 1;
    if (stated && !job->spec.draft_length) return error_input(err, "draft_length is 0");
    char **ids = NEW(char *, traces->count);
    int32_t *outputs = NEW(int32_t, traces->count);
    for (size_t i = 0; i < traces->count; i++) {
        ids[i] = traces->items[i].id;
        outputs[i] = traces->items[i].length - traces->items[i].prompt_length;
    }
    Served served = {.ids = ids,
                     .output_tokens = outputs,
                     .count = traces->count,
                     .draft_length = stated ? job->spec.draft_length : 0,
                     .skips_steps = !drafter_has(&job->spec, TRAIT_NETWORK) ||
                                    job->spec.speculate_below_batch > 0 ||
                                    job->spec.draft_confidence > 0};
    bool ok = evidence_gather(&diagnose_job->evidence, observed, &served, err);
    free(ids);
    free(outputs);
    return ok;
}

static bool settle_settings(DiagnoseJob *diagnose_job, Error *err) {
    char *length = string_format("%d", diagnose_job->evidence.draft_length);
    bool ok = !diagnose_job->evidence.draft_length ||
              sweep_put(&diagnose_job->sweep, "draft_length", length, err);
    free(length);
    json_t *point = ok ? sweep_only_point(&diagnose_job->sweep, err) : NULL;
    if (!point) return false;
    const char *rule = json_text_or(point, "acceptance", "");
    ok = string_equals(rule, "exact") || string_equals(rule, "rejection") ||
         error_input(err,
                     "acceptance = %s cannot be checked on recorded text; exact and rejection can",
                     rule);
    json_decref(point);
    return ok;
}

// The job of the sweep's first point, which is the correct replay.
static bool open_job(const DiagnoseJob *diagnose_job, Resources *resources, Job *job, Error *err) {
    json_t *point = sweep_point(&diagnose_job->sweep, 0);
    bool ok = resources_open(resources, point, job, err) &&
              (job->traces || error_input(err, "the setting traces = FILE is missing"));
    json_decref(point);
    return ok;
}

bool diagnose_job_open(DiagnoseJob *diagnose_job, Resources *resources, const char *observed_path,
                       const Filter *where, Error *err) {
    Observed observed = {0};
    Job job;
    bool ok = make_correct_replay(&diagnose_job->sweep, err) &&
              (!observed_path || observed_read(&observed, observed_path, where, err)) &&
              open_job(diagnose_job, resources, &job, err) &&
              (observed_path || read_trace_counts(&observed, job.traces, err)) &&
              (gather(diagnose_job, &observed, &job, err) ||
               error_prefix(err, "%s", observed_path ? observed_path : job.traces->path)) &&
              settle_settings(diagnose_job, err);
    observed_free(&observed);
    return ok;
}

static bool sweep_faults(Sweep *sweep, const DiagnoseOptions *options, Error *err) {
    Text list = {0};
    text_append(&list, "fault=none");
    for (size_t i = 0; i < (options->fault_count ? options->fault_count : FAULT_COUNT); i++) {
        text_printf(&list, ",%s", options->fault_count ? options->faults[i] : fault_name((int)i));
    }
    bool ok = sweep_set(sweep, list.data, err) || error_prefix(err, "--fault");
    text_free(&list);
    return ok;
}

// A scan needs one layer's weights at a time, so it serves a target that no replay could hold.
static bool save_states(Job job, const DiagnoseOptions *options, Error *err) {
    Error missing;
    if (!job.engine.states || states_check_saved(&job, &missing)) return true;
    job.engine.mode = MODE_SCAN;
    job.spec.draft_length = 0;
    job.progress = options->scan_progress;
    Scan *scan = NULL;
    bool ok = scan_run(&job, &scan, err);
    scan_free(scan);
    return ok;
}

static bool check_plan(SweepPlan *plan, const Job *job, Error *err) {
    const char *conflict = plan->points[0].point.skipped;
    if (conflict) return error_input(err, "%s", conflict);
    MemoryPlan memory;
    Error why;
    // If a scan would pass where the replays do not, they lack only memory.
    Job scan = *job;
    scan.engine.mode = MODE_SCAN;
    if (plan_check(plan, err)) return true;
    if (job->engine.states || !job_check(&scan, &memory, &why)) return false;
    why = *err;
    error_set(err, why.kind, "%s\nWith --set states=FOLDER, only the drafter is replayed.",
              why.message);
    return false;
}

static bool add_hypothesis(DiagnoseJob *diagnose_job, const PlannedPoint *point, Error *err) {
    Settings settings;
    settings_fill(&run_settings, point->point.settings, &settings);
    Hypothesis *hypothesis = &diagnose_job->hypotheses[diagnose_job->count++];
    hypothesis->name = string_copy(json_text_or(point->point.settings, "fault", "none"));
    hypothesis->approximate = faults_are_approximate(settings.spec.faults, settings.engine.states);
    Run run = {0};
    Record faulty = {0}, *record = settings.spec.faults ? &faulty : &diagnose_job->correct;
    bool ok = store_find(point->output, planned_run_id(point, 0).hex, &run, err) &&
              run_read(&run, record, err) && round_map_of_record(&hypothesis->rounds, record, err);
    record_free(&faulty);
    run_free(&run);
    return ok;
}

static bool read_hypotheses(DiagnoseJob *diagnose_job, const SweepPlan *plan, Error *err) {
    diagnose_job->hypotheses = NEW(Hypothesis, plan->count);
    json_t *left_out = json_object(); // by reason
    bool ok = true;
    for (const PlannedPoint *point = plan->points; ok && point < plan->points + plan->count;
         point++) {
        const char *reason = point->point.skipped, *names = NULL;
        if (!reason) {
            ok = add_hypothesis(diagnose_job, point, err);
            continue;
        }
        names = json_text_or(left_out, reason, "");
        json_object_set_new(left_out, reason,
                            json_sprintf("%s%s%s", names, *names ? ", " : "",
                                         json_text_or(point->point.settings, "fault", "")));
    }
    const char *reason = NULL;
    const json_t *names = NULL;
    json_object_foreach(left_out, reason, names) {
        notes_add(diagnose_job->evidence.notes, "Not tried (%s): %s.", reason,
                  json_string_value(names));
    }
    json_decref(left_out);
    return ok;
}

// Text that the model did not write is the first thing to suspect when nothing fits.
static bool note_misfit(DiagnoseJob *diagnose_job, const PlannedPoint *correct, Error *err) {
    Results results = {0};
    Digest digest = planned_run_id(correct, 0);
    const char *id = digest.hex;
    bool ok = results_add(&results, correct->output, &id, 1, NULL, err);
    if (ok) results_finish(&results);
    const json_t *warnings = ok ? json_object_get(results.items[0].row, "warnings") : NULL;
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const char *warning = json_string_value(json_array_get(warnings, i));
        if (!string_starts_with(warning, "the traces do not fit")) continue;
        notes_add(diagnose_job->evidence.notes, "Warning: %s.", warning);
    }
    results_free(&results);
    return ok;
}

bool diagnose_job_run(DiagnoseJob *diagnose_job, Resources *resources,
                      const DiagnoseOptions *options, Error *err) {
    Study study = run_study(resources);
    SweepPlan plan = {0};
    Tally tally = {0};
    Job job = {0};
    bool ok = sweep_faults(&diagnose_job->sweep, options, err) &&
              plan_make(&plan, &diagnose_job->sweep, &study, (Shard){.count = 1}, err) &&
              open_job(diagnose_job, resources, &job, err) && save_states(job, options, err) &&
              check_plan(&plan, &job, err);
    bool sampled = job.spec.acceptance == ACCEPTANCE_REJECTION, alone = job.engine.states != NULL;
    ok = ok && runner_run(&plan, &options->listener, &tally, err) &&
         (!tally.failed || error_run(err, "%zu replays failed", tally.failed)) &&
         read_hypotheses(diagnose_job, &plan, err) && note_misfit(diagnose_job, plan.points, err);
    plan_free(&plan);
    if (!ok) return false;
    if (alone) {
        notes_add(diagnose_job->evidence.notes,
                  "The drafter ran alone, on saved states. No state is saved for a rejected draft, "
                  "so the stale rows of padded_stale are approximate.");
    }
    diagnose(&diagnose_job->diagnosis, &diagnose_job->evidence, diagnose_job->hypotheses,
             diagnose_job->count, (DiagnosisOptions){options->near_ties, sampled});
    return true;
}

void diagnose_job_free(DiagnoseJob *diagnose_job) {
    diagnosis_free(&diagnose_job->diagnosis);
    for (size_t i = 0; i < diagnose_job->count; i++) {
        free(diagnose_job->hypotheses[i].name);
        round_map_free(&diagnose_job->hypotheses[i].rounds);
    }
    free(diagnose_job->hypotheses);
    record_free(&diagnose_job->correct);
    evidence_free(&diagnose_job->evidence);
    sweep_free(&diagnose_job->sweep);
    *diagnose_job = (DiagnoseJob){0};
}
