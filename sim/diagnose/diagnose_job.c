#include "sim/diagnose/diagnose_job.h"

#include "analysis/report/caveats.h"
#include "base/file.h"
#include "sim/experiment/run_study.h"
#include "sim/scan/states.h"
#include "sim/spec/faults.h"

static const double missed_shares[FAULT_COUNT] = {
    // vLLM's last padding row holds the next request's first token, and reused pages old entries.
    [FAULT_PADDED_STALE] = 1,
    // These follow the engine's own batches, cache hits, chunks and preemptions.
    [FAULT_FILLER_WRITES] = 0.5,
    [FAULT_PREFIX_NEXT_TOKEN] = 0.5,
    [FAULT_CHUNK_LAST_TOKEN] = 0.5,
    [FAULT_RESUME_WITHOUT_CACHE] = 0.5,
};

double faults_missed_share(FaultSet faults) {
    double sum = 0, count = 0;
    for (FaultId fault = 0; fault < FAULT_COUNT; fault++) {
        sum += has_fault(faults, fault) ? missed_shares[fault] : 0;
        count += has_fault(faults, fault);
    }
    return count ? sum / count : 0;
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

static bool check_rule(const Sweep *sweep, Error *err) {
    json_t *point = sweep_only_point(sweep, err);
    if (!point) return false;
    const char *rule = json_text_or(point, "acceptance", "");
    bool ok =
        string_equals(rule, "exact") || string_equals(rule, "rejection") ||
        error_input(err,
                    "acceptance = %s cannot be checked on recorded text; exact and rejection can",
                    rule);
    json_decref(point);
    return ok;
}

static bool sweep_list(Sweep *sweep, const char *name, const char *values, Error *err) {
    char *assignment = string_format("%s=%s", name, values);
    bool ok = sweep_set(sweep, assignment, err);
    free(assignment);
    return ok;
}

static bool sweep_faults(Sweep *sweep, const DiagnoseOptions *options, Error *err) {
    Text list = {0};
    text_append(&list, "none");
    for (size_t i = 0; i < (options->fault_count ? options->fault_count : FAULT_COUNT); i++) {
        text_printf(&list, ",%s", options->fault_count ? options->faults[i] : fault_name((int)i));
    }
    bool ok = sweep_list(sweep, "fault", list.data, err) || error_prefix(err, "--fault");
    text_free(&list);
    return ok;
}

static bool is_fp32(const Stated *stated) {
    return stated->fp32 && !stated->quantised;
}

bool diagnose_job_open(DiagnoseJob *diagnose_job, Resources *resources, ReportSource report,
                       const DiagnoseOptions *options, Error *err) {
    Sweep *sweep = &diagnose_job->sweep;
    Stated *stated = &diagnose_job->evidence.stated;
    if (!sweep_faults(sweep, options, err) || !make_correct_replay(sweep, err) ||
        !engine_report_gather(&diagnose_job->evidence, report, sweep, resources, err) ||
        !check_rule(sweep, err)) {
        return false;
    }
    if (options->engine_dtype) {
        stated->quantised = false;
        stated_set_dtype(stated, options->engine_dtype);
    }
    // A replay in bf16 would bring near-ties of its own.
    return !is_fp32(stated) || !has_value(sweep, "dtype", "auto") ||
           sweep_put(sweep, "dtype", "fp32", err);
}

// A scan needs one layer's weights at a time, so it serves a target that no replay could hold.
static bool save_states(Job job, const DiagnoseOptions *options, Error *err) {
    Error missing;
    if (!job.engine.states || states_check_saved(&job, &missing)) return true;
    job.engine.mode = MODE_SCAN;
    // The drafter runs only to say which layers it taps.
    SpecOptions *spec = &job.spec;
    spec->draft_length = drafter_has(spec, TRAIT_TAPS);
    spec->faults &= 1U << FAULT_TAPS_OFF_BY_ONE;
    spec->draft_confidence = spec->speculate_below_batch = spec->by_batch.count = 0;
    job.progress = options->scan_progress;
    Scan *scan = NULL;
    bool ok = scan_run(&job, &scan, err);
    scan_free(scan);
    return ok;
}

static bool check_plan(SweepPlan *plan, const Job *job, Error *err) {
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

static bool add_hypothesis(Replays *replays, const PlannedPoint *point, const char *name,
                           Error *err) {
    Settings settings;
    settings_fill(&run_settings, point->point.settings, &settings);
    Record other = {0}, *record = replays->count ? &other : &replays->first;
    Hypothesis *hypothesis = &replays->items[replays->count++];
    hypothesis->name = string_copy(name);
    hypothesis->missed = faults_missed_share(settings.spec.faults);
    Run run = {0};
    bool ok = store_find(point->output, planned_run_id(point, 0).hex, &run, err) &&
              run_read(&run, record, err) && round_map_of_record(&hypothesis->rounds, record, err);
    record_free(&other);
    run_free(&run);
    return ok;
}

// Text that the model did not write is the first thing to suspect when nothing fits.
static bool note_misfit(Replays *replays, const PlannedPoint *point, Error *err) {
    Results results = {0};
    Digest digest = planned_run_id(point, 0);
    const char *id = digest.hex;
    bool ok = results_add(&results, point->output, &id, 1, NULL, err);
    json_t *warnings = ok ? row_fit_warnings(results.items[0].row) : NULL;
    for (size_t i = 0; i < json_array_size(warnings); i++) {
        notes_add(replays->notes, "Warning: %s.", json_string_value(json_array_get(warnings, i)));
    }
    json_decref(warnings);
    results_free(&results);
    return ok;
}

static bool read_replays(Replays *replays, const SweepPlan *plan, const char *setting, Error *err) {
    *replays = (Replays){.items = NEW(Hypothesis, plan->count), .notes = json_array()};
    json_t *left_out = json_object(); // by reason
    bool ok = true;
    for (const PlannedPoint *point = plan->points; ok && point < plan->points + plan->count;
         point++) {
        const char *name = json_text_or(point->point.settings, setting, "none");
        const char *reason = point->point.skipped;
        if (!reason) {
            ok = (replays->count || note_misfit(replays, point, err)) &&
                 add_hypothesis(replays, point, name, err);
            continue;
        }
        const char *names = json_text_or(left_out, reason, "");
        json_object_set_new(left_out, reason,
                            json_sprintf("%s%s%s", names, *names ? ", " : "", name));
    }
    const char *reason = NULL;
    const json_t *names = NULL;
    json_object_foreach(left_out, reason, names) {
        notes_add(replays->notes, "Not tried (%s): %s.", reason, json_string_value(names));
    }
    json_decref(left_out);
    return ok;
}

static void replays_free(Replays *replays) {
    for (size_t i = 0; i < replays->count; i++) {
        free(replays->items[i].name);
        round_map_free(&replays->items[i].rounds);
    }
    free(replays->items);
    record_free(&replays->first);
    json_decref(replays->notes);
    *replays = (Replays){0};
}

typedef struct {
    DiagnoseJob *job;
    Resources *resources;
    const DiagnoseOptions *options;
    DiagnosisOptions judging;
    const char *engines;          // those whose conventions count as correct, as a list of values
    json_t *fitting, *misfitting; // of those, at the last choice
} Investigation;

// Runs the sweep, in which only `setting` has several values. job_conflict leaves out those that do
// not apply.
static bool replay(Investigation *investigation, const char *setting, Replays *replays,
                   Error *err) {
    Study study = run_study(investigation->resources);
    SweepPlan plan = {0};
    Tally tally = {0};
    Job job = {0};
    bool ok = plan_make(&plan, &investigation->job->sweep, &study, (Shard){.count = 1}, err);
    for (size_t i = 0; ok && i < plan.count; i++) {
        const Point *point = &plan.points[i].point;
        ok = point->skipped ||
             (resources_open(investigation->resources, point->settings, &job, err) &&
              save_states(job, investigation->options, err));
    }
    replays_free(replays);
    ok = ok && check_plan(&plan, &job, err) &&
         runner_run(&plan, &investigation->options->listener, &tally, err) &&
         (!tally.failed || error_run(err, "%zu replays failed", tally.failed)) &&
         read_replays(replays, &plan, setting, err);
    plan_free(&plan);
    return ok;
}

// The conventions that fit best with this fault. If none fit, those that were chosen stay.
static bool choose_engine(Investigation *investigation, const char *fault, Error *err) {
    DiagnoseJob *job = investigation->job;
    Replays replays = {0};
    bool ok = sweep_list(&job->sweep, "fault", fault, err) &&
              sweep_list(&job->sweep, "engine", investigation->engines, err) &&
              replay(investigation, "engine", &replays, err);
    Diagnosis trial = {0};
    if (ok) diagnose(&trial, &job->evidence, replays.items, replays.count, investigation->judging);
    json_array_clear(investigation->fitting);
    json_array_clear(investigation->misfitting);
    for (const Candidate *item = trial.ranking; item && item < trial.ranking + trial.count;
         item++) {
        Standing standing = (item->standing == STANDING_NO_EFFECT ? trial.correct : item)->standing;
        json_array_append_new(standing == STANDING_FITS ? investigation->fitting
                                                        : investigation->misfitting,
                              json_string(item->hypothesis->name));
    }
    bool found = json_array_size(investigation->fitting) > 0;
    if (ok && (found || !job->engine)) {
        free(job->engine);
        job->engine = string_copy(found ? trial.ranking->hypothesis->name : replays.items->name);
    }
    diagnosis_free(&trial);
    replays_free(&replays);
    return ok;
}

static bool try_faults(Investigation *investigation, Error *err) {
    DiagnoseJob *job = investigation->job;
    diagnosis_free(&job->diagnosis);
    if (!sweep_put(&job->sweep, "engine", job->engine, err) ||
        !sweep_faults(&job->sweep, investigation->options, err) ||
        !replay(investigation, "fault", &job->faults, err)) {
        return false;
    }
    diagnose(&job->diagnosis, &job->evidence, job->faults.items, job->faults.count,
             investigation->judging);
    return true;
}

// A fault hides the conventions, so they are tried again with the likeliest one.
static bool reconsider_engine(Investigation *investigation, Error *err) {
    DiagnoseJob *job = investigation->job;
    const Diagnosis *diagnosis = &job->diagnosis;
    const Candidate *lead =
        diagnosis->ranking->standing == STANDING_FITS ? diagnosis->ranking : diagnosis->closest;
    if (diagnosis->consistent || diagnosis->look_alike || !lead) return true;
    char *before = string_copy(job->engine);
    bool ok = choose_engine(investigation, lead->hypothesis->name, err) &&
              (string_equals(before, job->engine) || try_faults(investigation, err));
    free(before);
    // Tried alone, an approximate fault has no correct replay to take its leeway from.
    if (ok && !json_array_size(investigation->fitting) &&
        diagnosis->ranking->standing == STANDING_FITS) {
        json_array_append_new(investigation->fitting, json_string(job->engine));
        json_array_clear(investigation->misfitting);
    }
    return ok;
}

static void append_names(Text *out, const json_t *names) {
    for (size_t i = 0, count = json_array_size(names); i < count; i++) {
        text_printf(out, "%s%s",
                    i == 0           ? ""
                    : i + 1 == count ? " and "
                                     : ", ",
                    json_string_value(json_array_get(names, i)));
    }
}

static void add_notes(const Investigation *investigation) {
    DiagnoseJob *job = investigation->job;
    Diagnosis *diagnosis = &job->diagnosis;
    Text note = {0};
    text_printf(&note, "The replays follow engine = %s.", job->engine);
    if (json_array_size(investigation->fitting)) {
        text_append(&note, " The conventions that fit are those of ");
        append_names(&note, investigation->fitting);
        text_append(&note, json_array_size(investigation->misfitting) ? ", not those of " : "");
        append_names(&note, investigation->misfitting);
        text_append(&note, ".");
    }
    notes_add(diagnosis->notes, "%s", note.data);
    text_free(&note);
    diagnosis->engine = job->engine;
    diagnosis->fitting_engines = json_incref(investigation->fitting);
    json_array_extend(diagnosis->notes, job->faults.notes);
    if (!has_value(&job->sweep, "states", "none")) {
        notes_add(diagnosis->notes, "The drafter ran alone, on saved states.");
    }
    if (investigation->judging.near_ties == FP32_NEAR_TIES && !investigation->options->near_ties) {
        notes_add(diagnosis->notes,
                  "The engine computes in fp32, so near-ties may change only %g%% of the rounds.",
                  100 * FP32_NEAR_TIES);
    }
}

// The reference conventions count for every engine: older releases follow them.
static char *engines_to_try(const DiagnoseJob *job) {
    const char *stated = job->evidence.stated.engine;
    if (sweep_states(&job->sweep, "engine")) {
        return string_copy(
            json_string_value(json_array_get(sweep_axis(&job->sweep, "engine")->values, 0)));
    }
    Text list = {0};
    if (stated && !string_equals(stated, engine_name(0))) text_printf(&list, "%s,", stated);
    text_append(&list, engine_name(0));
    for (int i = 1; !stated && engine_name(i); i++) text_printf(&list, ",%s", engine_name(i));
    return text_take(&list);
}

bool diagnose_job_run(DiagnoseJob *diagnose_job, Resources *resources,
                      const DiagnoseOptions *options, Error *err) {
    const Sweep *sweep = &diagnose_job->sweep;
    bool strict = is_fp32(&diagnose_job->evidence.stated) && has_value(sweep, "dtype", "fp32");
    double near_ties = strict ? FP32_NEAR_TIES : DEFAULT_NEAR_TIES;
    char *engines = engines_to_try(diagnose_job);
    Investigation investigation = {.job = diagnose_job,
                                   .resources = resources,
                                   .options = options,
                                   .judging = {options->near_ties ? options->near_ties : near_ties,
                                               has_value(sweep, "acceptance", "rejection")},
                                   .engines = engines,
                                   .fitting = json_array(),
                                   .misfitting = json_array()};
    bool ok = choose_engine(&investigation, "none", err) && try_faults(&investigation, err) &&
              reconsider_engine(&investigation, err);
    if (ok) add_notes(&investigation);
    json_decref(investigation.fitting);
    json_decref(investigation.misfitting);
    free(engines);
    return ok;
}

void diagnose_job_free(DiagnoseJob *diagnose_job) {
    diagnosis_free(&diagnose_job->diagnosis);
    replays_free(&diagnose_job->faults);
    free(diagnose_job->engine);
    evidence_free(&diagnose_job->evidence);
    sweep_free(&diagnose_job->sweep);
    *diagnose_job = (DiagnoseJob){0};
}
